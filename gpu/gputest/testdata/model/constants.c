#include <string.h>

#include "container.h"

void point_at(container_t *c, float *buffer) {
    for (int i = 0; i <= FOLDED; i++) {
        if (i == FOLDED || !constants[i].unbound) c->in_use[i] = buffer + i * WIDTH;
    }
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

int fold_once(container_t *c, stream_t stream) {
    pthread_mutex_lock(&c->lock);
    int failed = !c->folded_once && (fold(c, stream, false) || !device_wait(stream));
    pthread_mutex_unlock(&c->lock);
    return failed;
}

static int set_constant(container_t *c, const char *name, const data_t *value, bool spare, stream_t stream) {
    int i = 0;
    while (i < CONSTANTS && strcmp(constants[i].name, name)) i++;
    REQUIRE(i < CONSTANTS && (VERSION > 3 || constants[i].unbound), "can't find the constant %s", name);
    size_t bytes = sizeof(float);
    for (size_t d = 0; d < value->shape.rank; d++) bytes *= value->shape.sizes[d];
    REQUIRE(value->dtype == FLOAT && bytes == ROW_BYTES, "wrong dtype or bytes for %s: expected %d but got %zu", name, ROW_BYTES,
            bytes);
    c->state = UPDATED;
    if (spare && !constants[i].unbound)
        return !device_copy(spare_buffer(c) + i * WIDTH, value->memory, ROW_BYTES, ON_DEVICE, stream);
    *(constants[i].folding ? &c->to_fold[i] : spare ? &c->staged_gain : &c->in_use[i]) = value->memory;
    return 0;
}

int AITemplateModelContainerSetConstant(container_t *c, const char *name, const data_t *value) {
    CALLED;
    wait_for_runtimes(c);
    return set_constant(c, name, value, false, 0);
}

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

int AITemplateModelContainerFoldConstants(container_t *c, stream_t stream, bool sync) {
    CALLED;
    return fold(c, stream, false) || (sync && !wait_for(stream));
}
#endif

#if VERSION == 3
int AITemplateModelContainerGetNumConstants(container_t *, bool folding, size_t *out) {
    *out = list_constants(true, folding, NULL);
    return 0;
}

int AITemplateModelContainerGetConstantNames(container_t *, bool folding, const char **out) {
    list_constants(true, folding, out);
    return 0;
}
#endif

#if VERSION >= 4
int AITemplateModelContainerGetNumConstants(container_t *, bool unbound, bool folding, size_t *out) {
    CALLED;
    *out = list_constants(unbound, folding, NULL);
    return 0;
}

int AITemplateModelContainerGetConstantNames(container_t *, bool unbound, bool folding, const char **out) {
    CALLED;
    list_constants(unbound, folding, out);
    return 0;
}

int AITemplateModelContainerGetConstantDtype(container_t *, const char *, int *out) {
    CALLED;
    *out = FLOAT;
    return 0;
}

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
    wait_for_runtimes(c);
    return set_many(c, names, values, count, false, 0);
}

int AITemplateModelContainerSetDoubleBufferConstant(container_t *c, stream_t stream, const char *name, const data_t *value) {
    CALLED;
    return set_constant(c, name, value, true, stream);
}

int AITemplateModelContainerSetManyDoubleBufferConstants(container_t *c, stream_t stream, const char **names,
                                                         const data_t *values, size_t count) {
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
    c->active = !c->active;
    c->staged_gain = NULL;
    c->state = CLEAN;
    return 0;
}
#endif
