# Logistic regression: 100 steps of gradient descent on five points, whose label is their
# second feature. The expected model is from the same descent in float64.
apiVersion: gpuctl/v1
kind: KernelJob
tensors:
  points: {dtype: float32, data: [[0, 0], [1, 0], [1, 0], [1, 1], [1, 1]]}
  labels: {dtype: float32, data: [0, 0, 0, 1, 1]}
  errors: {dtype: float32, count: 5}
  model: {dtype: float32, data: [0.001, 0.001, 0]}
steps:
  - repeat:
      times: 100
      steps:
        - name: predict
          dispatch: {shader: logistic.comp, entry: predict, tensors: &all [points, labels, errors, model], threads: [5]}
        - name: descend
          dispatch: {shader: logistic.comp, entry: descend, tensors: *all, threads: [3], spec: {0: 0.1}}
expect:
  model: {data: [0.000327, 1.587460, -0.794009], tolerance: 1.0e-4}
