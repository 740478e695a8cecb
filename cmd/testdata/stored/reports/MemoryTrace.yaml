apiVersion: gpuctl/v1
kind: MemoryTrace
environment:
  version: devel
  command:
    - gpuctl
    - trace-mem
    - --report
    - MemoryTrace.yaml
    - --trace
    - mem
    - --
    - ./memory
    - steps
  time: "2026-12-25T13:05:28Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - pid: 4475
    host: vm
    command: ./memory steps
    layer: driver
    device: cuda:0
    deviceModel: Simulated GPU
    taps:
      - linked
    allocations: 21
    peakBytes: 97280
    peakStep: 10
    liveAtExitBytes: 30720
    owners:
      =cache<b>: 30720
      other: 2048
      weights: 65536
    peakOwners:
      =cache<b>: 30720
      other: 1024
      weights: 65536
    peakSites:
      - site: driver_program.c:155
        function: steps
        bytes: 65536
        blocks: 1
      - site: driver_program.c:149
        function: leak
        bytes: 30720
        blocks: 10
      - site: driver_program.c:158
        function: steps
        bytes: 1024
        blocks: 1
    steps: 10
    stepRange:
      smallest:
        step: 2
        lowBytes: 69632
        highBytes: 72704
      largest:
        step: 10
        lowBytes: 94208
        highBytes: 97280
    leaks:
      - site: driver_program.c:149
        function: leak
        bytes: 30720
        blocks: 10
        bytesPerStep: 3072
        aliveAtExit: true
        stack:
          - leak (driver_program.c:149)
          - steps (driver_program.c:161)
          - main (driver_program.c:241)
          - libc.so.6+0x27249
          - __libc_start_main
          - _start
findings:
  - kind: taps
    severity: notice
    message: 'fired: driver (linked), 32 calls'
  - kind: nvml
    severity: notice
    message: 'NVML gave no figure: it is absent, the run was too short, or a container hides process ids'
