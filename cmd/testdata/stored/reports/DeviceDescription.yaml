apiVersion: gpuctl/v1
kind: DeviceDescription
environment:
  version: devel
  command:
    - gpuctl
    - describe
    - device
    - cpu
    - --report
    - DeviceDescription.yaml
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
    memoryUsedBytes: 421703680
    utilizationPercent: 0
findings: []
