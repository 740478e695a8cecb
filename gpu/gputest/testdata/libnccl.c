// A stand-in for NCCL, whose GPUs are those of the stand-in driver. It follows NVIDIA's
// nccl.h, so it compiles only if gpuctl's prototypes and numbers are the real ones.
#include <nccl.h>

#include "../../internal/nccl/calls.h"
#include "forward.h"

SAME(ncclInt32, TYPE_INT32);
SAME(ncclUint32, TYPE_UINT32);
SAME(ncclFloat16, TYPE_FLOAT16);
SAME(ncclFloat32, TYPE_FLOAT32);
SAME(ncclBfloat16, TYPE_BFLOAT16);
SAME(ncclSum, OP_SUM);
SAME(ncclMax, OP_MAX);
SAME(ncclMin, OP_MIN);
SAME(sizeof(ncclUniqueId), 128);

#define X(name, parameters, arguments) ncclResult_t name parameters FORWARD(name, arguments)
NCCL_WORD_CALLS(X)
#undef X

#define X(name, parameters, arguments) ncclResult_t name parameters;
NCCL_CALLS(X)

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) FORWARD(ncclCommInitRank, (comm, ranks, &id, rank))
ncclResult_t ncclGroupStart(void) FORWARD(ncclGroupStart, (0))
ncclResult_t ncclGroupEnd(void) FORWARD(ncclGroupEnd, (0))
const char *ncclGetErrorString(ncclResult_t result) { return "stand-in error"; }
