#!/usr/bin/env bash
# Times allreduce across nodes, beside NCCL. Set the sizes below for your cluster, and submit it with sbatch.
#SBATCH --job-name=gpuctl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=00:15:00
set -euo pipefail

# Load the modules that put libmpi and libnccl on the library path, as in: module load openmpi nccl
# Use --mpi=pmi2 for MPICH. Leave out --gpus-per-task, which hides a node's GPUs from each other.
srun --mpi=pmix --kill-on-bad-exit gpuctl run-plan allreduce -b 1K -e 1G -f 4 --against nccl --report "allreduce-$SLURM_JOB_ID.yaml"
