#pragma once

#include <stddef.h>
#include <stdint.h>

#define MOST_WORDS 12

// A step is a function with its arguments. Each argument is an integer or a pointer, which Linux
// on amd64 and arm64 passes as one word, and a function ignores the words that it does not take.
struct step {
    uintptr_t function, words[MOST_WORDS];
};

int gpuctl_native_call(const struct step *step);

// Returns 0 and writes why, if it cannot.
uintptr_t gpuctl_native_open(const char *path, int flags, char *why, size_t room);
uintptr_t gpuctl_native_find(uintptr_t library, const char *name);
// Returns the address that the library is loaded at.
uintptr_t gpuctl_native_base(uintptr_t library);

// Times are CLOCK_MONOTONIC's nanoseconds.
struct sample {
    int64_t start, returned, end;
    float device_millis;
};

// One sample takes all steps in order. Its clock starts before steps[call], is read when that
// returns, and ends before steps[untimed]. A step may leave a time at device_millis.
struct loop {
    const struct step *steps;
    int count, call, untimed;
    const float *device_millis;
    // These are set if a step fails.
    int failed, result;
};

int64_t gpuctl_native_now(void);
// Takes samples until there is no room, or one ends past the deadline. Returns their number.
size_t gpuctl_native_loop(struct loop *loop, struct sample *samples, size_t room, int64_t deadline);
