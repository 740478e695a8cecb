#pragma once

#include <stdbool.h>

#include "calls.h"

struct nccl {
#define X(name, parameters, arguments) ncclResult_t(*name) parameters;
    NCCL_CALLS(X)
#undef X
    ncclResult_t (*ncclGroupStart)(void), (*ncclGroupEnd)(void);
    const char *(*ncclGetErrorString)(ncclResult_t);
};

#define SYMBOL(name, ...) #name " "
#define NCCL_SYMBOLS NCCL_CALLS(SYMBOL) "ncclGroupStart ncclGroupEnd ncclGetErrorString"

ncclResult_t gpuctl_nccl_group(struct nccl *nccl, bool start);
const char *gpuctl_nccl_error(struct nccl *nccl, ncclResult_t result);

#define EXPAND(...) __VA_ARGS__
#define X(name, parameters, arguments) ncclResult_t gpuctl_##name(struct nccl *nccl, EXPAND parameters);
NCCL_CALLS(X)
#undef X

// A device address is no pointer for Go.
enum operation { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, SEND, RECEIVE };
ncclResult_t gpuctl_nccl_enqueue(struct nccl *nccl, enum operation operation, uintptr_t from, uintptr_t to, size_t count,
                                 int type, int op_or_peer, ncclComm_t comm, cudaStream_t stream);
