#pragma once

#include <pthread.h>
#include <stdio.h>

#include "model.h"

enum {
    WIDTH = 4,
    MOST_ROWS = 8,
    ROW_BYTES = WIDTH * sizeof(float),
    MOST_BYTES = MOST_ROWS * ROW_BYTES,
    MOST_RUNTIMES = 64,
    FLOAT = 2
};

enum { WEIGHT, SCALE, GAIN, BIAS, CONSTANTS, FOLDED = CONSTANTS };

typedef struct {
    const int64_t *sizes;
    size_t rank;
} shape_t;

typedef struct {
    void *memory;
    shape_t shape;
    int dtype;
} data_t;

typedef struct allocator {
    const struct methods {
        void *(*allocate)(struct allocator *, size_t);
        void (*free)(struct allocator *, void *);
    } *methods;

    bool tracks;
    _Atomic size_t bytes;
} allocator_t;

typedef struct {
    float *workspace;
    stream_t last_stream;
} runtime_t;

typedef struct {
    allocator_t *allocator;
    // Each buffer has a row for each constant, and one for the folded value.
    float *buffers[2];
    int active;
    const float *in_use[CONSTANTS + 1], *to_fold[2], *staged_gain;

    enum { CLEAN, UPDATED, REFOLDED } state;

    bool folded_once;
    pthread_mutex_t lock;
    pthread_cond_t returned;
    size_t count, available_count, pending_count;
    runtime_t runtimes[MOST_RUNTIMES], *available[4 * MOST_RUNTIMES], *pending[4 * MOST_RUNTIMES];
} container_t;

#ifdef UNBOUND
#define OUTSIDE true
#else
#define OUTSIDE false
#endif

static const struct {
    const char *name, *original;
    bool unbound, folding;
    float value[WIDTH];
} constants[CONSTANTS] = {
    {"fc_weight", "fc.weight", OUTSIDE, true, {1, 2, 3, 4}},
    {"scale", "norm.scale", false, true, {1, 1, 2, 2}},
    {"gain", "gain", OUTSIDE, false, {2, 2, 2, -1}},
    {"bias", NULL, false, false, {0.5f, 0, -0.5f, 1}},
};

#define CALLED tally(__func__, 1)
#define REQUIRE(condition, ...)                     \
    do {                                            \
        if (!(condition)) {                         \
            fprintf(stderr, "Error: " __VA_ARGS__); \
            fputc('\n', stderr);                    \
            return 1;                               \
        }                                           \
    } while (0)

HIDDEN bool fault(const char *name);
HIDDEN int tally(const char *name, int change);
HIDDEN void *allocate(container_t *c, size_t bytes);
HIDDEN bool wait_for(stream_t stream);
HIDDEN void point_at(container_t *c, float *buffer);
HIDDEN int fold_once(container_t *c, stream_t stream);
