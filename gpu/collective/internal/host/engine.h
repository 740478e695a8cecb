// What Go hands to the worker threads. It all lives in C memory.
#pragma once

#include "kernels.h"

// Cores fetch cache lines in pairs.
#define APART 128

// A move with packets passes through tiles of this many bytes of payload.
#define TILE_BYTES 1024

#define SEED_BYTES 4096

struct operand {
    // Where the operand starts, in even and in odd runs.
    uintptr_t start[2];
    // An offset wraps around at this length, if it is not 0.
    int64_t ring;
    bool packets;
};

enum step_kind { STEP_MOVE, STEP_PACKET_MOVE, STEP_SIGNAL, STEP_WAIT, STEP_BARRIER, STEP_REPEAT, STEP_END };

struct step {
    uint8_t kind;
    // Several workers write the counter's word.
    bool contended;
    int32_t sources, destinations;
    struct operand *operands;
    reduce_fn *reduce;
    // A move handles bytes from start, or unit of them in each turn if unit is not 0.
    int64_t start, bytes, unit;
    // A counter's total of signals, and the count that this side keeps for itself: what it
    // took, or what it gave. Reading given back would fetch the line from the core that polls it.
    int64_t *given, *own;
    int64_t parties;
    // A STEP_REPEAT goes back this many steps until its loop has had its turns.
    int64_t back, turns;
};

struct block {
    const struct step *first, *next;
    int64_t turn;
    // The bytes of a packet move that are done, or the total that ends a barrier.
    int64_t progress;
    // The source that a packet move polled in vain, or -1.
    int32_t awaited;
};

// Memory that a worker writes before each timed call: input from the seed, or else output.
struct refill {
    uintptr_t start;
    int64_t bytes;
    bool input;
};

struct share {
    struct block *blocks;
    struct refill *refills;
    int32_t block_count, refill_count;
    // Room for the operands of the widest move, and a tile for each and one more.
    char **addresses;
    char *tiles;
    // The time of each timed call, and how often the worker has met the others.
    int64_t *nanos, *meetings;
};

struct task {
    const struct kernels *kernels;
    // One share for each of the pool's first workers.
    struct share *shares;
    int32_t workers;
    uint32_t first_flag;
    int32_t calls;
    bool timed;
    char *seed;
};

struct pool;

// Starts a thread on each CPU. On failure it returns NULL and sets errno.
struct pool *gpuctl_pool_open(const int32_t *cpus, int32_t count);
void gpuctl_pool_close(struct pool *pool);
void gpuctl_pool_start(struct pool *pool, const struct task *task);
// Reports whether the task ended within the time.
bool gpuctl_pool_wait(struct pool *pool, int64_t nanos);
int32_t gpuctl_pool_calls_done(struct pool *pool);
// Makes the workers stop where they are. Wait for them afterwards.
void gpuctl_pool_abort(struct pool *pool);
