apiVersion: gpuctl/v1
kind: ModelBenchmark
environment:
  version: devel
  command:
    - gpuctl
    - bench-model
    - --report
    - ModelBenchmark.yaml
    - model.so
    - -n
    - "5"
    - --profile
  time: "2026-12-25T13:05:28Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - model: model.so
    format: aitemplate
    device: unknown
    shapes:
      - 8x4
      - 8x4
    threads: 1
    runtimes: 1
    loadMs: 2.15086
    firstRunMs: 0.004509
    warmupCalls: 10
    warmupMs: 0.031148
    samples: 5
    timeUs:
      min: 1.713
      p50: 1.783
      p90: 3.036
      p99: 3.036
      max: 3.036
      mean: 2.0558
    runsPerSec: 366408
    peakHostBytes: 17301504
    containerBytes: 208
    ops:
      - name: fused_0
        meanUs: 1.387
        inputShapes:
          - batch x 4
          - "4"
        outputShapes:
          - batch x 4
          - scalar
      - name: view<1>
        meanUs: 0
findings: []
