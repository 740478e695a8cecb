apiVersion: gpuctl/v1
kind: KernelRun
environment:
  version: devel
  command:
    - gpuctl
    - run-kernel
    - --report
    - KernelRun.yaml
    - configs/kernels/saxpy.yaml
    - -n
    - "3"
  time: "2026-12-25T13:05:28Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
  driver: llvmpipe Mesa 22.3.6 (LLVM 15.0.6)
  devices:
    - ordinal: 0
      name: llvmpipe (LLVM 15.0.6, 256 bits)
      arch: Vulkan 1.3
      uuid: 6d657361-3232-2e33-2e36-000000000000
      memoryBytes: 2147483648
results:
  - job: saxpy
    step: saxpy.comp
    op: dispatch
    backend: vulkan-software
    groups:
      - 15625
      - 1
      - 1
    localSize:
      - 64
      - 1
      - 1
    calls: 1
    samples: 3
    timeUs:
      min: 13867.8
      p50: 14036.9
      p90: 14073
      p99: 14073
      max: 14073
      mean: 13992.6
    wrong: 0
  - job: saxpy
    step: upload
    op: upload
    backend: vulkan-software
    sizeBytes: 8000000
    samples: 3
    timeUs:
      min: 1281.63
      p50: 1438.01
      p90: 1540.17
      p99: 1540.17
      max: 1540.17
      mean: 1419.94
  - job: saxpy
    step: download
    op: download
    backend: vulkan-software
    sizeBytes: 4000000
    samples: 3
    timeUs:
      min: 590.698
      p50: 631.854
      p90: 645.11
      p99: 645.11
      max: 645.11
      mean: 622.554
findings:
  - kind: software-device
    severity: warning
    message: llvmpipe (LLVM 15.0.6, 256 bits) runs on the CPU, so its times say nothing about a GPU
  - kind: loop-limit
    severity: warning
    message: this release of lavapipe may silently end a shader's loops after 65,535 turns
