# A tiled matrix product, with a sweep over the tile's edge. Most tiles do not divide the
# sizes, so the check covers the borders too.
apiVersion: gpuctl/v1
kind: KernelJob
tensors:
  a: {dtype: float32, shape: [200, 100], random: {min: -1, max: 1}}
  b: {dtype: float32, shape: [100, 150], random: {min: -1, max: 1}}
  c: {dtype: float32, shape: [200, 150], fill: .nan}
steps:
  - dispatch:
      shader: matmul.comp
      tensors: [a, b, c]
      threads: [150, 200]
      spec: {0: &edge {sweep: [4, 8, 16, 32]}, 1: *edge}
      push: [200, 150, 100]
reference:
  - dispatch: {shader: matmul_plain.comp, tensors: [a, b, c], threads: [150, 200], push: [200, 150, 100]}
expect:
  c: {reference: true, tolerance: 1.0e-4}
