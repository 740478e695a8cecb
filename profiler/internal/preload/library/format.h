// The trace file, as docs/trace-mem.md describes it and the package tracefile reads it.
// Within a version, kinds are only added, and fields only appended to a record.
#pragma once
#include <stdint.h>

enum { FORMAT_VERSION = 1 };

// The ways in which a call reaches the library.
enum tap { TAP_LINKED, TAP_DLSYM, TAP_PROC_ADDRESS, TAP_TORCH, TAP_VULKAN, TAP_COUNT = 16 };

enum flag {
    FLAG_FORKED = 1,
    FLAG_EXITED = 2,
    FLAG_SLOW_UNWINDER = 4,
    FLAG_NO_PYTHON_FRAMES = 8,
    FLAG_MISSED_LOOKUP = 16,
};

struct header {
    char magic[8];
    uint32_t version, size;
    // The offset past the last whole record.
    uint64_t end;
    uint32_t pid, parent;
    // One moment on two clocks, in nanoseconds. Records use the monotonic one.
    uint64_t wall_start, start;
    uint32_t flags;
    // The errno that stopped the recording, and the number of records that were lost since.
    uint32_t stopped;
    uint64_t lost;
    // By tap: the calls that came through it, and the look-ups that it answered with a wrapper.
    uint64_t calls[TAP_COUNT], lookups[TAP_COUNT];
};

// Kinds from 64 up are free for other tracers.
enum kind {
    KIND_RETRACTED,
    KIND_PROCESS,
    KIND_MODULE,
    KIND_FUNCTION,
    KIND_STACK,
    KIND_LABEL,
    KIND_DEVICE,
    KIND_ALLOC = 16,
    KIND_FREE,
    KIND_REFUSED,
    KIND_OUT_OF_MEMORY,
    KIND_RESERVED,
    KIND_CONTEXT_END,
    KIND_CREATE,
    KIND_IMPORT,
    KIND_RETAIN,
    KIND_RELEASE,
    KIND_MAP,
    KIND_UNMAP,
    KIND_STEP,
    KIND_TAG,
};

enum layer { LAYER_NONE, LAYER_DRIVER, LAYER_TORCH, LAYER_VULKAN };
enum memory { MEMORY_DEVICE, MEMORY_HOST, MEMORY_MANAGED };
enum { UNKNOWN_DEVICE = 0xffff };

// Every record starts so. Its size is in bytes, and a multiple of 8.
struct record {
    uint8_t kind, layer;
    uint16_t size;
    // What a definition defines, an event's stack, or a tag's label.
    uint32_t id;
};

// A record of a kind from KIND_ALLOC up. Fields that are cut off count as zero.
struct event {
    struct record record;
    uint64_t time, address, bytes;
    // The CUDA context or Vulkan device, or the handle in virtual memory calls.
    uint64_t owner;
    uint16_t device;
    uint8_t memory;
    // Set in steps and tags that the PyTorch hook made.
    uint8_t automatic;
    uint32_t unused;
};

// An address in a module's own numbering, or a line in a Python function.
struct frame {
    uint32_t place, offset;
};

_Static_assert(sizeof(struct header) == 320 && sizeof(struct event) == 48, "the format is fixed");
