#include "binding.h"

#define X(name, parameters, arguments) \
    ncclResult_t gpuctl_##name(struct nccl *nccl, EXPAND parameters) { return nccl->name arguments; }
NCCL_CALLS(X)
#undef X

ncclResult_t gpuctl_nccl_group(struct nccl *nccl, bool start) { return start ? nccl->ncclGroupStart() : nccl->ncclGroupEnd(); }

const char *gpuctl_nccl_error(struct nccl *nccl, ncclResult_t result) { return nccl->ncclGetErrorString(result); }

ncclResult_t gpuctl_nccl_enqueue(struct nccl *nccl, enum operation operation, uintptr_t from, uintptr_t to, size_t count,
                                 int type, int op_or_peer, ncclComm_t comm, cudaStream_t stream) {
    switch (operation) {
    case ALL_REDUCE:
        return nccl->ncclAllReduce((void *)from, (void *)to, count, type, op_or_peer, comm, stream);
    case REDUCE_SCATTER:
        return nccl->ncclReduceScatter((void *)from, (void *)to, count, type, op_or_peer, comm, stream);
    case ALL_GATHER:
        return nccl->ncclAllGather((void *)from, (void *)to, count, type, comm, stream);
    case SEND:
        return nccl->ncclSend((void *)from, count, type, op_or_peer, comm, stream);
    default:
        return nccl->ncclRecv((void *)to, count, type, op_or_peer, comm, stream);
    }
}
