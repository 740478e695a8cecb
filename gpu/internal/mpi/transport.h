// MPI as other C code sees it, whichever library is behind it. Only one thread may be in it at a time.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum peer_collective { PEER_ALLREDUCE, PEER_ALLGATHER, PEER_REDUCESCATTER, PEER_ALLTOALL, PEER_SENDRECV };

// One of MPI's own collectives. The count is that of one process's part. No input means in place.
struct peer_call {
    enum peer_collective collective;
    uintptr_t input, output, type, op;
    int32_t count;
};

// A transport is a communicator. Lengths are multiples of 4 bytes. Only call blocks. After an error nothing is ever done.
struct transport {
    // A confirmed send is done only once the other side has begun to receive it.
    void (*send)(struct transport *, uintptr_t data, int64_t bytes, int process, int tag, bool confirmed, uintptr_t *request);
    // Returns the tag of the next message from a process, or -1.
    int (*probe)(struct transport *, int process);
    void (*receive)(struct transport *, uintptr_t data, int64_t bytes, int process, int tag, uintptr_t *request);
    void (*barrier)(struct transport *, uintptr_t *request);
    bool (*done)(struct transport *, uintptr_t *request);
    void (*call)(struct transport *, const struct peer_call *);
    struct library *library;
    uintptr_t comm;
};
