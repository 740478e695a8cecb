// PyTorch's tap. Its allocators report each block to the profiler through these three functions of libc10.
#include "trace.h"

#define REPORT_BLOCK "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_OUT_OF_MEMORY "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#define IS_PROFILING "_ZN3c1022memoryProfilingEnabledEv"
#define C10 "libc10.so"

// c10::Device
struct device {
    int8_t type, index;
};
enum { CPU, CUDA };

EXPORT void report_block(void *block, int64_t bytes, size_t allocated, size_t reserved, struct device device) __asm__(REPORT_BLOCK);
EXPORT void report_out_of_memory(int64_t bytes, size_t allocated, size_t reserved, struct device device) __asm__(REPORT_OUT_OF_MEMORY);
EXPORT bool is_profiling(void) __asm__(IS_PROFILING);

static struct event event_on(struct device device, enum kind kind, const void *block, uint64_t bytes) {
    struct event event = EVENT(kind, LAYER_TORCH, .address = (uintptr_t)block, .bytes = bytes);
    if (device.type == CPU) event.memory = MEMORY_HOST;
    else event.device = device.index < 0 ? UNKNOWN_DEVICE : device.index;
    return event;
}

// A device's allocator holds its lock while it reports.
static void note_reserved(struct device device, size_t reserved) {
    static size_t latest[INT8_MAX + 1];
    if (device.type != CUDA || device.index < 0 || latest[device.index] == reserved) return;
    latest[device.index] = reserved;
    record_event(TAP_COUNT, NO_STACK, event_on(device, KIND_RESERVED, NULL, reserved));
}

void report_block(void *block, int64_t bytes, size_t allocated, size_t reserved, struct device device) {
    if (block && bytes && (device.type == CPU || device.type == CUDA)) {
        note_reserved(device, reserved);
        if (bytes > 0) record_event(TAP_TORCH, PYTHON_OR_NATIVE_STACK, event_on(device, KIND_ALLOC, block, bytes));
        else record_event(TAP_TORCH, NO_STACK, EVENT(KIND_FREE, LAYER_TORCH, .address = (uintptr_t)block));
    }
    static void *cache;
    __typeof__(report_block) *real = find_real(&cache, C10, REPORT_BLOCK);
    if (real) real(block, bytes, allocated, reserved, device);
}

void report_out_of_memory(int64_t bytes, size_t allocated, size_t reserved, struct device device) {
    if (device.type == CPU || device.type == CUDA) {
        note_reserved(device, reserved);
        record_event(TAP_TORCH, PYTHON_OR_NATIVE_STACK, event_on(device, KIND_OUT_OF_MEMORY, NULL, bytes));
    }
    static void *cache;
    __typeof__(report_out_of_memory) *real = find_real(&cache, C10, REPORT_OUT_OF_MEMORY);
    if (real) real(bytes, allocated, reserved, device);
}

// The CPU's allocator reports only while this is true.
bool is_profiling(void) {
    if (trace_wants(GROUP_MEMORY)) return true;
    static void *cache;
    __typeof__(is_profiling) *real = find_real(&cache, C10, IS_PROFILING);
    return real && real();
}
