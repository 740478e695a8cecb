apiVersion: gpuctl/v1
backend: auto
timeout: 30s
run-plan:
  sizes: [1K, 64K, 4M]
  dtype: bfloat16
verify-plan:
  strict: true
compare:
  max-slowdown: 5%
