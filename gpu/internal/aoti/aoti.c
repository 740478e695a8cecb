#include "aoti.h"

#include <time.h>

typedef uintptr_t handle;

static void release_all(const struct run *run, handle *handles, size_t count) {
    int (*release)(handle) = (void *)run->release;
    for (size_t i = 0; i < count; i++) {
        if (handles[i]) release(handles[i]);
        handles[i] = 0;
    }
}

int gpuctl_aoti_run(const struct run *run) {
    int (*share)(handle, handle *) = (void *)run->share;
    int (*call)(handle, handle *, size_t, handle *, size_t, handle stream, void *proxy) = (void *)run->run;
    handle *kept = (handle *)run->kept, *inputs = (handle *)run->inputs, *outputs = (handle *)run->outputs;
    release_all(run, outputs, run->output_count);
    int result = 0;
    for (size_t i = 0; i < run->input_count && !result; i++) result = share(kept[i], &inputs[i]);
    if (!result) result = call(run->container, inputs, run->input_count, outputs, run->output_count, run->stream, NULL);
    // A call that fails may not have taken them.
    release_all(run, inputs, run->input_count);
    return result;
}

struct recorder gpuctl_aoti_recorder;

// The time that finished records have been given. A clock without it leaves inner records out of outer ones.
static int64_t given;

static int64_t unclaimed_now(void) {
    struct recorder *recorder = &gpuctl_aoti_recorder;
    int (*wait)(uintptr_t) = (void *)recorder->wait;
    // A failure lasts, and the wait at the end of the run reports it.
    if (wait) wait(recorder->stream);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec - given;
}

int gpuctl_aoti_record_start(const char *name, void *keywords, void *inputs, uint64_t count, uintptr_t *guard) {
    struct recorder *recorder = &gpuctl_aoti_recorder;
    if (recorder->count == recorder->room) return 1;
    struct record *record = &recorder->records[recorder->count++];
    *guard = (uintptr_t)record;
    *record = (struct record){(uintptr_t)name, unclaimed_now()};
    return 0;
}

int gpuctl_aoti_record_end(uintptr_t guard) {
    struct record *record = (struct record *)guard;
    if (!record) return 0;
    record->nanos = unclaimed_now() - record->nanos;
    given += record->nanos;
    return 0;
}
