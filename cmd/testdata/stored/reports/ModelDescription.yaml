apiVersion: gpuctl/v1
kind: ModelDescription
environment:
  version: devel
  command:
    - gpuctl
    - describe
    - model
    - model.so
    - --report
    - ModelDescription.yaml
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
    inputs:
      - name: x
        dtype: float32
        shape: '[1..8]x4'
      - name: shift
        dtype: float32
        shape: '[1..8]x4'
    outputs:
      - name: "y"
        dtype: float32
        shape: 8x4
      - name: hidden
        dtype: float32
        shape: 8x4
    outputShapes: at their largest
    constants:
      - name: bias
        dtype: float32
      - name: fc_weight
        originalName: fc.weight
        dtype: float32
        foldingInput: true
      - name: gain
        originalName: gain
        dtype: float32
      - name: scale
        originalName: norm.scale
        dtype: float32
        foldingInput: true
findings: []
