#include "model.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WIDTH = 4, MOST_ROWS = 8, ROW_BYTES = WIDTH * sizeof(float), MOST_BYTES = MOST_ROWS * ROW_BYTES, MOST_RUNTIMES = 64, FLOAT = 2 };
enum { WEIGHT, SCALE, GAIN, BIAS, CONSTANTS, FOLDED = CONSTANTS };

typedef struct { const int64_t *sizes; size_t rank; } shape_t;
typedef struct { void *memory; shape_t shape; int dtype; } data_t;

typedef struct allocator {
    const struct methods { void *(*allocate)(struct allocator *, size_t); void (*free)(struct allocator *, void *); } *methods;
    bool tracks;
    _Atomic size_t bytes;
} allocator_t;

typedef struct { float *workspace; stream_t last_stream; } runtime_t;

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

static const struct { const char *name, *original; bool unbound, folding; float value[WIDTH]; } constants[CONSTANTS] = {
    {"fc_weight", "fc.weight", OUTSIDE, true, {1, 2, 3, 4}},
    {"scale", "norm.scale", false, true, {1, 1, 2, 2}},
    {"gain", "gain", OUTSIDE, false, {2, 2, 2, -1}},
    {"bias", NULL, false, false, {0.5f, 0, -0.5f, 1}},
};

// Inputs, outputs and unbound constants share one table.
enum { INPUTS = 2, OUTPUTS = 2, PARAMETERS = INPUTS + OUTPUTS + 2 * OUTSIDE };
static const char *const parameter_names[] = {"x", "shift", "y", "hidden", "fc_weight", "gain"};
static const int64_t batch_shape[] = {MOST_ROWS, WIDTH}, row_shape[] = {1, WIDTH};

static bool fault(const char *name) {
    const char *chosen = getenv("MODEL_FAULT");
    return chosen && !strcmp(chosen, name);
}

// Tests read these counts: of calls to each function, and of a few events.
static struct { const char *name; int count; } counts[64];

static int tally(const char *name, int change) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int i = 0;
    while (counts[i].name && strcmp(counts[i].name, name)) i++;
    if (change) counts[i].name = name;
    int count = counts[i].count += change;
    pthread_mutex_unlock(&lock);
    return count;
}

int model_count(const char *name) { return tally(name, 0); }
int model_pool_size(container_t *c) { return c->available_count; }

#define CALLED tally(__func__, 1)
#define REQUIRE(condition, ...) \
    do { if (!(condition)) return fprintf(stderr, "Error: " __VA_ARGS__), fputc('\n', stderr), 1; } while (0)

static void *counted_alloc(size_t bytes) { return tally("live", bytes > 0), device_alloc(bytes); }
static void counted_free(void *memory) { tally("live", -1), device_free(memory); }
static void *own_allocate(allocator_t *a, size_t bytes) { a->bytes += bytes; return counted_alloc(bytes); }
static void own_free(allocator_t *, void *memory) { counted_free(memory); }
static const struct methods own_methods = {own_allocate, own_free};
static allocator_t default_allocator = {.methods = &own_methods};

static void *allocate(container_t *c, size_t bytes) { return c->allocator->methods->allocate(c->allocator, bytes); }
static void release(container_t *c, void *memory) { if (memory) c->allocator->methods->free(c->allocator, memory); }
static bool wait_for(stream_t stream) { return device_wait(stream) && !(fault("device") && tally("runs", 0)); }

int AITemplateDeviceMalloc(void **out, size_t bytes, stream_t, bool) { CALLED; return !(*out = counted_alloc(bytes)) && bytes; }
int AITemplateDeviceFree(void *memory, stream_t, bool) { CALLED; return counted_free(memory), 0; }

int AITemplateMemcpy(void *to, const void *from, size_t bytes, int kind, stream_t stream, bool sync) {
    CALLED;
    REQUIRE(device_copy(to, from, bytes, kind, stream) && (!sync || wait_for(stream)), "the stream has failed");
    return 0;
}

static void point_at(container_t *c, float *buffer) {
    for (int i = 0; i <= FOLDED; i++) {
        if (i == FOLDED || !constants[i].unbound) c->in_use[i] = buffer + i * WIDTH;
    }
}

int AITemplateModelContainerCreate(container_t **out, size_t runtimes, allocator_t *allocator) {
    CALLED;
    REQUIRE(runtimes > 0 && runtimes <= MOST_RUNTIMES, "num_runtimes is out of range");
    REQUIRE(!fault("no-driver") && device_start(), "CUDA driver version is insufficient");
    fprintf(stderr, "Init with %zu runtimes\n", runtimes);
    container_t *c = calloc(1, sizeof *c);
    c->allocator = VERSION > 1 && allocator ? allocator : &default_allocator;
    release(c, allocate(c, 0));
    REQUIRE(c->buffers[0] = allocate(c, (FOLDED + 1) * ROW_BYTES), "invalid argument in a copy");
    for (int i = 0; i < CONSTANTS; i++) device_copy(c->buffers[0] + i * WIDTH, constants[i].value, ROW_BYTES, TO_DEVICE, 0);
    point_at(c, c->buffers[0]);
    memcpy(c->to_fold, c->in_use, sizeof c->to_fold);
    for (; c->count < runtimes; c->count++) {
        c->runtimes[c->count].workspace = allocate(c, MOST_BYTES);
        c->available[c->available_count++] = &c->runtimes[c->count];
    }
    return *out = c, 0;
}

int AITemplateModelContainerDelete(container_t *c) {
    CALLED;
    for (size_t i = fault("leak"); i < c->count; i++) release(c, c->runtimes[i].workspace);
    release(c, c->buffers[0]), release(c, c->buffers[1]);
    return free(c), device_stop(), 0;
}

static runtime_t *take_runtime(container_t *c, stream_t stream) {
    pthread_mutex_lock(&c->lock);
    while (!c->available_count && !c->pending_count) pthread_cond_wait(&c->returned, &c->lock);
    runtime_t *runtime = c->available_count ? c->available[--c->available_count] : c->pending[--c->pending_count];
    pthread_mutex_unlock(&c->lock);
    if (runtime->last_stream != stream) device_wait(runtime->last_stream);
    runtime->last_stream = stream;
    return runtime;
}

static void return_runtime(container_t *c, runtime_t *runtime, bool ran) {
    pthread_mutex_lock(&c->lock);
    *(ran ? &c->pending[c->pending_count++] : &c->available[c->available_count++]) = runtime;
    pthread_cond_signal(&c->returned);
    pthread_mutex_unlock(&c->lock);
}

// The runtimes also stay pending, so each is now in the pool twice.
static void wait_for_runtimes(container_t *c) {
    for (size_t i = 0; i < c->pending_count; i++) c->available[c->available_count++] = c->pending[i];
}

static float *spare_buffer(container_t *c) {
    if (!c->buffers[!c->active]) c->buffers[!c->active] = allocate(c, (FOLDED + 1) * ROW_BYTES);
    return c->buffers[!c->active];
}

static int fold(container_t *c, stream_t stream, bool spare) {
    float *buffer = spare ? spare_buffer(c) : c->buffers[c->active];
    if (c->folded_once) c->state = REFOLDED;
    if (!spare) wait_for_runtimes(c);
    for (int i = WEIGHT; spare && i <= SCALE; i++) {
        if (!constants[i].unbound) c->to_fold[i] = buffer + i * WIDTH;
    }
    REQUIRE(c->to_fold[WEIGHT], "Constant fc_weight was not set");
    c->folded_once = true;
    return !device_fma(buffer + FOLDED * WIDTH, c->to_fold[WEIGHT], c->to_fold[SCALE], c->to_fold[WEIGHT], WIDTH, 3, stream);
}

static int fold_once(container_t *c, stream_t stream) {
    pthread_mutex_lock(&c->lock);
    int failed = !c->folded_once && (fold(c, stream, false) || !device_wait(stream));
    pthread_mutex_unlock(&c->lock);
    return failed;
}

typedef struct {
    container_t *c;
    const data_t *inputs, *outputs;
    size_t input_count, output_count;
    stream_t stream;
    bool graph;
    int64_t **shapes;
    int64_t rows;
    size_t repeats;
    double millis;
} call_t;

// Nothing compares the inputs' rows: the last one counts.
static int check(call_t *call) {
    REQUIRE(call->input_count == INPUTS && call->output_count == OUTPUTS, "Got wrong number of inputs or outputs");
    for (int i = 0; i < INPUTS; i++) {
        shape_t shape = call->inputs[i].shape;
        REQUIRE(call->inputs[i].dtype == FLOAT && shape.rank == 2, "Got wrong dtype or rank for input %d", i);
        for (int d = 0; d < 2; d++) {
            long least = d ? WIDTH : 1, most = batch_shape[d], size = shape.sizes[d];
            REQUIRE(least <= size && size <= most, "expected value to be in [%ld, %ld], but got %ld", least, most, size);
        }
        call->rows = shape.sizes[0];
    }
    REQUIRE(call->outputs[0].dtype == FLOAT && call->outputs[1].dtype == FLOAT, "Got wrong dtype for an output");
    REQUIRE(call->c->in_use[GAIN], "Constant gain was not set");
    return 0;
}

static void misbehave(int runs) {
    if (fault("chatter") || fault("crash") || fault("hang") || fault("exit")) printf("in run %d \033[31m\n", runs);
    if (fault("crash")) *(volatile int *)(uintptr_t)(runs > 0 ? 8 : 0) = 1;
    if (fault("exit")) exit(0);
    while (fault("hang") && runs > 1) pause();
}

static bool compute(const call_t *call, runtime_t *runtime) {
    int runs = tally("runs", 1);
    misbehave(runs);
    const float *const *k = call->c->in_use;
    size_t count = call->rows * WIDTH;
    stream_t stream = call->graph ? (tally("graphs", 1), device_begin_graph()) : call->stream;
    return device_fma(runtime->workspace, call->inputs[0].memory, k[FOLDED], call->inputs[1].memory, count, SIZE_MAX, stream) &&
           device_fma(call->outputs[0].memory, runtime->workspace, k[GAIN], k[fault("drift") && runs > 1 ? GAIN : BIAS], count, 3, stream) &&
           device_copy(call->outputs[1].memory, runtime->workspace, count * sizeof(float), ON_DEVICE, stream) &&
           (!call->graph || device_launch_graph(stream, call->stream));
}

static double now_millis(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

// With repeats, it waits and takes the time. The clock starts only once it has a runtime.
static int run(call_t *call) {
    runtime_t *runtime = take_runtime(call->c, call->stream);
    double start = now_millis();
    int failed = check(call);
    for (size_t i = 0; !failed && i < (call->repeats ? call->repeats : 1); i++) failed = !compute(call, runtime);
    if (call->repeats) device_wait(call->stream), runtime->last_stream = 0;
    call->millis = now_millis() - start;
    for (int i = 0; !failed && call->shapes && i < OUTPUTS; i++) call->shapes[i][0] = call->rows, call->shapes[i][1] = WIDTH;
    return return_runtime(call->c, runtime, !failed), failed;
}

#define RUN_PARAMETERS container_t *c, const data_t *inputs, size_t input_count, data_t *outputs, size_t output_count, stream_t stream
#define CALL(...) {.c = c, .inputs = inputs, .outputs = outputs, .input_count = input_count, .output_count = output_count, .stream = stream, __VA_ARGS__}

int AITemplateModelContainerRun(RUN_PARAMETERS, bool sync, bool graph, int64_t **shapes) {
    CALLED;
    call_t call = CALL(.graph = graph, .shapes = shapes);
    if (fold_once(c, stream) || run(&call)) return 1;
    // The result of the wait is dropped.
    if (sync) wait_for(stream);
    return 0;
}

int AITemplateModelContainerRunWithOutputsOnHost(RUN_PARAMETERS, bool graph, int64_t **shapes) {
    CALLED;
    data_t on_device[OUTPUTS] = {outputs[0], outputs[1]};
    for (int i = 0; i < OUTPUTS; i++) on_device[i].memory = allocate(c, MOST_BYTES);
    int failed = AITemplateModelContainerRun(c, inputs, input_count, on_device, output_count, stream, false, graph, shapes);
    for (int i = 0; i < OUTPUTS; i++) {
        failed = failed || !device_copy(outputs[i].memory, on_device[i].memory, MOST_BYTES, TO_HOST, stream);
        release(c, on_device[i].memory);
    }
    return failed;
}

static void *benchmark_thread(void *call) { return device_enter(), run(call) ? call : NULL; }

int AITemplateModelContainerBenchmark(RUN_PARAMETERS, bool graph, size_t count, size_t threads, bool own_streams, float *millis, int64_t **shapes) {
    CALLED;
    if (!threads) threads = sysconf(_SC_NPROCESSORS_ONLN);
    int failed = fold_once(c, stream);
    call_t calls[threads];
    data_t own[threads][OUTPUTS];
    pthread_t started[threads];
    for (size_t t = 0; t < threads; t++) {
        for (int i = 0; i < OUTPUTS; i++) own[t][i] = (data_t){t ? allocate(c, MOST_BYTES) : outputs[i].memory, outputs[i].shape, outputs[i].dtype};
        calls[t] = (call_t)CALL(.graph = graph, .shapes = t ? NULL : shapes, .repeats = count);
        calls[t].outputs = own[t];
        if (own_streams && threads > 1) tally("streams", 1), calls[t].stream = device_new_stream();
        pthread_create(&started[t], NULL, benchmark_thread, &calls[t]);
    }
    double slowest = 0;
    for (size_t t = 0; t < threads; t++) {
        void *failure;
        pthread_join(started[t], &failure);
        failed |= failure != NULL;
        if (calls[t].millis > slowest) slowest = calls[t].millis;
    }
    for (size_t t = 0; t < threads; t++) {
        if (own_streams && threads > 1) device_delete_stream(calls[t].stream);
        for (int i = 0; t && i < OUTPUTS; i++) release(c, own[t][i].memory);
    }
    return *millis = slowest / (threads * count), failed;
}

static int set_constant(container_t *c, const char *name, const data_t *value, bool spare, stream_t stream) {
    int i = 0;
    while (i < CONSTANTS && strcmp(constants[i].name, name)) i++;
    REQUIRE(i < CONSTANTS && (VERSION > 3 || constants[i].unbound), "can't find the constant %s", name);
    size_t bytes = sizeof(float);
    for (size_t d = 0; d < value->shape.rank; d++) bytes *= value->shape.sizes[d];
    REQUIRE(value->dtype == FLOAT && bytes == ROW_BYTES, "wrong dtype or bytes for %s: expected %d but got %zu", name, ROW_BYTES, bytes);
    c->state = UPDATED;
    if (spare && !constants[i].unbound) return !device_copy(spare_buffer(c) + i * WIDTH, value->memory, ROW_BYTES, ON_DEVICE, stream);
    *(constants[i].folding ? &c->to_fold[i] : spare ? &c->staged_gain : &c->in_use[i]) = value->memory;
    return 0;
}

int AITemplateModelContainerSetConstant(container_t *c, const char *name, const data_t *value) {
    CALLED;
    return wait_for_runtimes(c), set_constant(c, name, value, false, 0);
}

static int describe(size_t index, size_t limit, const char **name, shape_t *shape, int *dtype) {
    REQUIRE(index < limit, "index out of range");
    if (name) *name = parameter_names[index];
    if (shape) *shape = (shape_t){index < INPUTS + OUTPUTS ? batch_shape : row_shape, 2};
    if (dtype) *dtype = FLOAT;
    return 0;
}

int AITemplateModelContainerGetNumRuntimes(container_t *c, size_t *out) { CALLED; return *out = c->count, 0; }
int AITemplateModelContainerGetNumInputs(container_t *, size_t *out) { CALLED; return *out = INPUTS, 0; }
int AITemplateModelContainerGetNumOutputs(container_t *, size_t *out) { CALLED; return *out = OUTPUTS, 0; }
int AITemplateModelContainerGetInputName(container_t *, size_t i, const char **out) { CALLED; return describe(i, INPUTS, out, NULL, NULL); }
int AITemplateModelContainerGetOutputName(container_t *, size_t i, const char **out) { CALLED; return describe(i + INPUTS, PARAMETERS, out, NULL, NULL); }
int AITemplateModelContainerGetMaximumOutputShape(container_t *, size_t i, shape_t *out) { CALLED; return describe(i + INPUTS, PARAMETERS, NULL, out, NULL); }
int AITemplateModelContainerGetOutputDtype(container_t *, size_t i, int *out) { CALLED; return describe(i + INPUTS, PARAMETERS, NULL, NULL, out); }

#if VERSION >= 2
int AITemplateAllocatorCreate(allocator_t **out, int type) {
    CALLED;
    *out = calloc(1, sizeof **out);
    return (*out)->methods = &own_methods, (*out)->tracks = type == 1, 0;
}

int AITemplateAllocatorDelete(allocator_t *a) { CALLED; return free(a), 0; }

int AITemplateTrackingAllocatorGetNumBytes(allocator_t *a, size_t *out) {
    CALLED;
    // The real one reads C++ type information, which a caller's allocator lacks.
    if (a->methods != &own_methods) raise(SIGSEGV);
    REQUIRE(a->tracks, "not a tracking allocator");
    return *out = a->bytes, 0;
}

// It does not fold, prints to stdout, and writes what is not quite JSON.
int AITemplateModelContainerProfile(RUN_PARAMETERS, size_t iterations, const char *path) {
    CALLED;
    if (!iterations) raise(SIGFPE);
    call_t call = CALL(.repeats = iterations);
    if (run(&call)) return 1;
    printf("Profiling: fused_0 (%zu iterations)\n", iterations), fflush(stdout);
    FILE *file = fopen(path, "w");
    double each = call.millis / iterations;
    if (VERSION == 2) fprintf(file, "{\n\"fused_0\": %g,\n\"view<1>\": 0\n}\n", each);
    if (VERSION > 2) {
        fprintf(file, "{\n\"fused_0\": { \"ms_per_iter\": %.4g, \"qps\": %g, \"input_sizes\": [[\"batch\", \"4\"], [\"4\"]], "
                      "\"output_sizes\": [[\"batch\", \"4\"], []], \"func\": \"a \"quoted\" word\" } ,\n", each, 1000 / each);
        fprintf(file, "\"view<1>\": { \"ms_per_iter\": 0, \"qps\": inf, \"input_sizes\": [], \"output_sizes\": [] } \n}\n");
    }
    return fclose(file);
}
#endif

#if VERSION >= 3
static size_t list_constants(bool unbound, bool folding, const char **names) {
    size_t count = 0;
    for (int i = CONSTANTS - 1; i >= 0; i--) {
        if ((unbound && !constants[i].unbound) || (folding && !constants[i].folding)) continue;
        if (names) names[count] = constants[i].name;
        count++;
    }
    return count;
}

int AITemplateModelContainerFoldConstants(container_t *c, stream_t stream, bool sync) { CALLED; return fold(c, stream, false) || (sync && !wait_for(stream)); }
#endif

#if VERSION == 3
int AITemplateModelContainerGetNumConstants(container_t *, bool folding, size_t *out) { return *out = list_constants(true, folding, NULL), 0; }
int AITemplateModelContainerGetConstantNames(container_t *, bool folding, const char **out) { return list_constants(true, folding, out), 0; }
#endif

#if VERSION >= 4
int AITemplateModelContainerGetMaximumInputShape(container_t *, size_t i, shape_t *out) { CALLED; return describe(i, INPUTS, NULL, out, NULL); }
int AITemplateModelContainerGetInputDtype(container_t *, size_t i, int *out) { CALLED; return describe(i, INPUTS, NULL, NULL, out); }
int AITemplateModelContainerGetNumConstants(container_t *, bool unbound, bool folding, size_t *out) { CALLED; return *out = list_constants(unbound, folding, NULL), 0; }
int AITemplateModelContainerGetConstantNames(container_t *, bool unbound, bool folding, const char **out) { CALLED; return list_constants(unbound, folding, out), 0; }
int AITemplateModelContainerGetConstantDtype(container_t *, const char *, int *out) { CALLED; return *out = FLOAT, 0; }

int AITemplateModelContainerGetConstantOriginalName(container_t *, const char *name, const char **out) {
    CALLED;
    *out = NULL;
    for (int i = 0; i < CONSTANTS; i++) {
        if (!strcmp(constants[i].name, name)) *out = constants[i].original;
    }
    REQUIRE(*out, "no original name for %s", name);
    return 0;
}

static int set_many(container_t *c, const char **names, const data_t *values, size_t count, bool spare, stream_t stream) {
    for (size_t i = 0; i < count; i++) {
        if (set_constant(c, names[i], &values[i], spare, stream)) return 1;
    }
    return 0;
}

int AITemplateModelContainerSetManyConstants(container_t *c, const char **names, const data_t *values, size_t count) {
    CALLED;
    return wait_for_runtimes(c), set_many(c, names, values, count, false, 0);
}

int AITemplateModelContainerSetDoubleBufferConstant(container_t *c, stream_t stream, const char *name, const data_t *value) {
    CALLED;
    return set_constant(c, name, value, true, stream);
}

int AITemplateModelContainerSetManyDoubleBufferConstants(container_t *c, stream_t stream, const char **names, const data_t *values, size_t count) {
    CALLED;
    return set_many(c, names, values, count, true, stream);
}

int AITemplateModelContainerFoldConstantsInDoubleBuffer(container_t *c, stream_t stream, bool sync) {
    CALLED;
    return fold(c, stream, true) || (sync && !wait_for(stream));
}

// Out of order, it succeeds and does nothing.
int AITemplateModelContainerSwapConstants(container_t *c) {
    CALLED;
    if (c->state != REFOLDED || fault("no-swap")) return 0;
    point_at(c, spare_buffer(c));
    if (c->staged_gain) c->in_use[GAIN] = c->staged_gain;
    c->active = !c->active, c->staged_gain = NULL, c->state = CLEAN;
    return 0;
}
#endif
