apiVersion: gpuctl/v1
kind: DeviceList
environment:
  version: devel
  command:
    - gpuctl
    - get
    - devices
    - --report
    - DeviceList.yaml
  time: "2026-12-25T13:05:22Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - name: cpu
    model: AMD EPYC
    arch: amd64
    cpus: 2
    memoryBytes: 25273536512
    memoryUsedBytes: 423698432
    utilizationPercent: 0
  - name: vulkan0
    model: llvmpipe (LLVM 15.0.6, 256 bits)
    uuid: 6d657361-3232-2e33-2e36-000000000000
    driver: llvmpipe Mesa 22.3.6 (LLVM 15.0.6)
    vulkan:
      index: 0
      version: "1.3"
      kind: software
    memoryBytes: 2147483648
findings: []
