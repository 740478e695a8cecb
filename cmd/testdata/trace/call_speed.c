// Prints the nanoseconds for a call under 20 frames: call_speed allreduce|alloc.
// It is the thread's own time, so other work on the machine does not count. The frees, which take no stack, are left out of the time.
#include "stand_in.h"

#include <cuda.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 1000, BATCH = 500 };

static __attribute__((noinline)) double timed(int depth, ncclComm_t comm) {
    if (depth < 16) return timed(depth + 1, comm);
    CUdeviceptr blocks[BATCH];
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (int i = 0; i < BATCH; i++) {
        if (comm) ncclAllReduce(NULL, NULL, 64 + i, ncclFloat, ncclSum, comm, NULL);
        else cuMemAlloc(&blocks[i], 64 + i);
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    for (int i = 0; !comm && i < BATCH; i++) cuMemFree(blocks[i]);
    return (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
}

int main(int argc, char **argv) {
    CUcontext context;
    ncclComm_t comm = NULL;
    if (argc != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    if (!strcmp(argv[1], "allreduce") && ncclCommInitRank(&comm, 2, (ncclUniqueId){{0}}, 0)) return 1;
    double total = 0;
    for (int round = 0; round < ROUNDS; round++) total += timed(1, comm);
    printf("ns/call %f\n", total / ROUNDS / BATCH);
}
