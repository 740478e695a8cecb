apiVersion: gpuctl/v1
kind: PlanTuning
environment:
  version: devel
  command:
    - gpuctl
    - tune-plans
    - --report
    - PlanTuning.yaml
    - sendrecv
    - --sizes
    - 1K
    - --out
    - tuned
  time: "2026-12-25T13:05:22Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
    kernels: avx2
results:
  - plan: sendrecv/direct
    collective: sendrecv
    backend: host
    ranks: 2
    dtype: float32
    inPlace: true
    minSizeBytes: 1024
    maxSizeBytes: 1024
    file: tuned/sendrecv-2ranks-inplace-1K.json
    races:
      - sizeBytes: 1024
        plan: sendrecv/direct
        rounds: 5
        timeUs:
          min: 1.182
          p50: 1.203
          p90: 1.252
          p99: 1.252
          max: 1.252
          mean: 1.2124
findings: []
