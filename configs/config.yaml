# A sample config file. Copy it to ~/.config/gpuctl/config.yaml, or name it with --config.
# Keys are the names of flags. The command line wins over GPUCTL_* variables, and those over this file.
apiVersion: gpuctl/v1

# A key at the top applies to every command that has the flag.
backend: auto
timeout: 30s
# output: wide
# devices: [0, 1, 2, 3]
# plans: [tuned]

# A key under a command applies to it alone. 'get plans' is written get-plans.
run-plan:
  sizes: [1K, 64K, 4M]
  dtype: bfloat16
  # require: ["busbw>=300@4M", "p99<=2ms"]

verify-plan:
  strict: true

compare:
  max-slowdown: 5%

doctor:
  # expect-gpus: 8
