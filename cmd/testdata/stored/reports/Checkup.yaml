apiVersion: gpuctl/v1
kind: Checkup
environment:
  version: devel
  command:
    - gpuctl
    - doctor
    - --report
    - Checkup.yaml
  time: "2026-12-25T13:05:23Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - name: host engine
    status: ok
    detail: 2 threads, avx2
    commands:
      - run-plan and tune-plans on the CPU
  - name: CUDA driver
    status: missing
    detail: no NVIDIA driver (libcuda.so.1) was found
    commands:
      - run-plan and tune-plans on GPUs
    fix: install NVIDIA's driver for CUDA 11.4 or later; in a container, pass the GPUs in (docker run --gpus all)
  - name: NVML
    status: missing
    detail: no NVIDIA driver (libnvidia-ml.so.1) was found
    commands:
      - GPUs in get devices and top
    fix: it comes with NVIDIA's driver
  - name: MPI
    status: ok
    detail: 'MPICH Version: 4.0.2'
    commands:
      - run-plan and tune-plans under mpirun or srun
  - name: NCCL
    status: missing
    detail: libnccl.so.2 was not found
    commands:
      - run-plan --against nccl
    fix: put libnccl.so.2 on the library path, or name it with --nccl-library
  - name: libtorch
    status: missing
    detail: it is not in the active environment
    commands:
      - bench-model on PyTorch exports
    fix: activate one that has PyTorch, or name its folder with --libtorch
  - name: tracing library
    status: ok
    detail: /tmp/demo/cache/gpuctl/preload/system-59a77b5f/trace-amd64-73f2fb144362087f
    commands:
      - trace-mem and trace-comm
  - name: Vulkan
    status: warning
    detail: no GPU, only llvmpipe (LLVM 15.0.6, 256 bits) (software, Vulkan 1.3)
    commands:
      - run-kernel
    fix: install the GPU's Vulkan driver; in a container with NVIDIA's, set NVIDIA_DRIVER_CAPABILITIES=all
  - name: GLSL compiler
    status: ok
    detail: it compiles a shader
    commands:
      - run-kernel on GLSL
findings: []
