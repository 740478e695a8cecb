// NVIDIA's nccl.h, with RCCL's extra calls and the stand-in's own.
#pragma once
#define _GNU_SOURCE
#include <nccl.h>

ncclResult_t ncclAllToAll(const void *, void *, size_t, ncclDataType_t, ncclComm_t, cudaStream_t);
ncclResult_t ncclAllToAllv(const void *, const size_t *, const size_t *, void *, const size_t *, const size_t *, ncclDataType_t, ncclComm_t, cudaStream_t);

// Waits for all that is enqueued, like cudaDeviceSynchronize.
void standInSynchronize(void);
// Enqueues other work for the GPU.
void standInCompute(int milliseconds);
