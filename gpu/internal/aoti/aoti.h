#pragma once

#include <stddef.h>
#include <stdint.h>

// Everything for one call of a model. Handles are integers here, so that Go's collector does not look at them.
struct run {
    uintptr_t run, share, release, container, stream;
    size_t input_count, output_count;
    // Arrays of tensor handles. A run consumes its inputs, so it gets new handles to the kept tensors.
    uintptr_t kept, inputs, outputs;
};

// Releases the last call's outputs, and calls the model.
int gpuctl_aoti_run(const struct run *run);

struct record {
    uintptr_t name;
    // This leaves out the records within it.
    int64_t nanos;
};

// There is one recorder in a process, since the hooks have no argument to find another by.
struct recorder {
    struct record *records;
    size_t count, room;
    // If it is not 0, this function waits for the stream at each end of a record.
    uintptr_t wait, stream;
};

extern struct recorder gpuctl_aoti_recorder;
int gpuctl_aoti_record_start(const char *name, void *keywords, void *inputs, uint64_t count, uintptr_t *guard);
int gpuctl_aoti_record_end(uintptr_t guard);
