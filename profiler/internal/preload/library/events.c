// Memory events, and the steps and tags that a program adds to them.
#include "trace.h"

#include <string.h>

uint64_t record_event(enum tap tap, enum stack_kind stack, struct event event) {
    if (!trace_wants(GROUP_MEMORY)) return 0;
    if (stack != NO_STACK) stack_prepare();
    if (!trace_begin()) return 0;
    if (tap < TAP_COUNT) trace_header()->calls[tap]++;
    event.record.id = stack_capture(stack);
    uint64_t offset = trace_event(&event);
    trace_end();
    return offset;
}

void record_refusal(uint64_t offset, struct event event) {
    if (!offset || !trace_begin()) return;
    struct record *written = trace_revisit(offset);
    if (written) written->kind = KIND_RETRACTED;
    trace_end();
    if (event.record.kind != KIND_FREE) return;
    event.record.kind = KIND_REFUSED;
    record_event(TAP_COUNT, FULL_STACK, event);
}

void record_device(enum layer layer, uint16_t device, const char *name, const char *uuid) {
    if (!trace_wants(GROUP_MEMORY) || !trace_begin()) return;
    trace_define((struct record){.kind = KIND_DEVICE, .layer = layer, .id = device}, (const char *[]){name, uuid}, 2);
    trace_end();
}

// Users' programs hold copies of gpuctl.h and gpuctl.py, so the next two must keep their signatures.

EXPORT void gpuctl_trace_step(int automatic) {
    record_event(TAP_COUNT, NO_STACK, EVENT(KIND_STEP, LAYER_NONE, .automatic = automatic));
}

EXPORT void gpuctl_trace_tag(const uint64_t *addresses, size_t count, const char *owner, int automatic) {
    if (!count || !owner || !owner[0] || !trace_wants(GROUP_MEMORY) || !trace_begin()) return;
    bool fresh;
    uint32_t label = intern(mix_bytes(KIND_LABEL, owner, strlen(owner)), &fresh);
    if (fresh) trace_define((struct record){.kind = KIND_LABEL, .id = label}, &owner, 1);
    for (size_t i = 0; i < count; i++)
        trace_event(&(struct event){.record = {.kind = KIND_TAG, .id = label}, .address = addresses[i], .automatic = automatic});
    trace_end();
}
