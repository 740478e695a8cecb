// A small model behind AITemplate's C interface, with the real runtime's traps:
//
//     hidden = x * (fc_weight * scale + fc_weight) + shift        x and shift are [1..8] x 4
//     y      = hidden * gain + bias
//
// -DVERSION=1 and 2 are releases 0.1 and 0.2, 3 lists constants with one filter, and 4 is the newest.
// -DUNBOUND leaves fc_weight and gain out of the library. -DON_GPU computes through the CUDA driver.
// The variable MODEL_FAULT names a way to go wrong.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef VERSION
#define VERSION 4
#endif

#define HIDDEN __attribute__((visibility("hidden")))

enum { TO_DEVICE, TO_HOST, ON_DEVICE };
typedef uintptr_t stream_t;

// Those that return a bool return true for success.
HIDDEN bool device_start(void);
HIDDEN void device_stop(void);
// A thread that the model starts calls this first.
HIDDEN void device_enter(void);
HIDDEN void *device_alloc(size_t bytes);
HIDDEN void device_free(void *memory);
HIDDEN bool device_copy(void *to, const void *from, size_t bytes, int kind, stream_t stream);
HIDDEN bool device_wait(stream_t stream);
HIDDEN stream_t device_new_stream(void);
HIDDEN void device_delete_stream(stream_t stream);
// out[i] = a[i] * b[i & 3] + c[i & c_mask]
HIDDEN bool device_fma(float *out, const float *a, const float *b, const float *c, size_t count, size_t c_mask, stream_t stream);
// What is enqueued in the stream that the first returns runs in the stream that the second gets.
HIDDEN stream_t device_begin_graph(void);
HIDDEN bool device_launch_graph(stream_t capturing, stream_t stream);
