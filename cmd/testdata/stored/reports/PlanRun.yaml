apiVersion: gpuctl/v1
kind: PlanRun
environment:
  version: devel
  command:
    - gpuctl
    - run-plan
    - allreduce
    - --sizes
    - 1K,1M
    - --against
    - mpi
    - --report
    - PlanRun.yaml
  time: "2026-12-25T13:05:22Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
    kernels: avx2
  processes: 2
  mpi: 'MPICH Version: 4.0.2'
  against: 'MPICH Version: 4.0.2'
results:
  - plan: allreduce/direct
    collective: allreduce
    backend: host
    ranks: 2
    dtype: float32
    redop: sum
    inPlace: true
    sizeBytes: 1024
    workers: 1
    samples: 500
    timeUs:
      min: 0.652
      p50: 1.072
      p90: 1.253
      p99: 1.783
      max: 20.368
      mean: 1.15692
    algbwGBps: 0.955224
    busbwGBps: 0.955224
    wrong: 0
    processes:
      - process: 0
        host: vm
        p50Us: 1.062
      - process: 1
        host: vm
        p50Us: 0.912
    slowestProcess: 0
    against:
      library: mpi
      timeUs:
        min: 3.186
        p50: 3.677
        p90: 4.299
        p99: 17.041
        max: 28.443
        mean: 4.29573
      speedup: 3.43004
  - plan: allreduce/direct
    collective: allreduce
    backend: host
    ranks: 2
    dtype: float32
    redop: sum
    inPlace: true
    sizeBytes: 1048576
    workers: 1
    samples: 256
    timeUs:
      min: 45.566
      p50: 53.936
      p90: 66.585
      p99: 99.587
      max: 124.002
      mean: 56.7324
    algbwGBps: 19.4411
    busbwGBps: 19.4411
    wrong: 0
    processes:
      - process: 0
        host: vm
        p50Us: 52.734
      - process: 1
        host: vm
        p50Us: 53.765
    slowestProcess: 1
    against:
      library: mpi
      timeUs:
        min: 234.489
        p50: 266.645
        p90: 306.345
        p99: 388.909
        max: 976.471
        mean: 275.12
      speedup: 4.94373
findings: []
