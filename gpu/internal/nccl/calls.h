// The NCCL functions that gpuctl calls. Tests compile this list after NVIDIA's nccl.h, to check each prototype.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef NCCL_MAJOR
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t;
typedef uintptr_t ncclComm_t, cudaStream_t;
typedef struct {
    char internal[128];
} ncclUniqueId;
#endif

#define NCCL_CALLS(X)  \
    NCCL_WORD_CALLS(X) \
    X(ncclCommInitRank, (ncclComm_t *comm, int ranks, ncclUniqueId id, int rank), (comm, ranks, id, rank))

// Each argument of these fits a word.
#define NCCL_WORD_CALLS(X)                                                                                         \
    X(ncclGetVersion, (int *version), (version))                                                                   \
    X(ncclGetUniqueId, (ncclUniqueId *id), (id))                                                                   \
    X(ncclCommDestroy, (ncclComm_t comm), (comm))                                                                  \
    X(ncclCommAbort, (ncclComm_t comm), (comm))                                                                    \
    X(ncclAllReduce,                                                                                               \
      (const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,             \
       cudaStream_t stream), (from, to, count, type, op, comm, stream))                                            \
    X(ncclReduceScatter,                                                                                           \
      (const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,             \
       cudaStream_t stream), (from, to, count, type, op, comm, stream))                                            \
    X(ncclAllGather,                                                                                               \
      (const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream),       \
      (from, to, count, type, comm, stream))                                                                       \
    X(ncclSend, (const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream), \
      (from, count, type, peer, comm, stream))                                                                     \
    X(ncclRecv, (void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream),     \
      (to, count, type, peer, comm, stream))

enum { TYPE_INT32 = 2, TYPE_UINT32 = 3, TYPE_FLOAT16 = 6, TYPE_FLOAT32 = 7, TYPE_BFLOAT16 = 9 };
enum { OP_SUM = 0, OP_MAX = 2, OP_MIN = 3 };
