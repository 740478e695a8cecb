# y = 2x + y + 1, for a million elements. Every value is exact in float32.
apiVersion: gpuctl/v1
kind: KernelJob
tensors:
  x: {dtype: float32, count: 1000000, series: {start: 1, step: 1}}
  y: {dtype: float32, count: 1000000, fill: 10}
steps:
  - dispatch: {shader: saxpy.comp, tensors: [x, y], threads: [1000000], spec: {0: 2.0}, push: [1.0]}
expect:
  y: {series: {start: 13, step: 2}}
