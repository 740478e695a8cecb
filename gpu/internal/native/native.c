#define _GNU_SOURCE
#include "native.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <time.h>

typedef uintptr_t W;

int gpuctl_native_call(const struct step *step) {
    const W *w = step->words;
    int (*function)(W, W, W, W, W, W, W, W, W, W, W, W) = (void *)step->function;
    return function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11]);
}

uintptr_t gpuctl_native_open(const char *path, int flags, char *why, size_t room) {
    void *library = dlopen(path, flags);
    if (!library) snprintf(why, room, "%s", dlerror());
    return (uintptr_t)library;
}

uintptr_t gpuctl_native_find(uintptr_t library, const char *name) { return (uintptr_t)dlsym((void *)library, name); }

uintptr_t gpuctl_native_base(uintptr_t library) {
    struct link_map *map;
    return dlinfo((void *)library, RTLD_DI_LINKMAP, &map) ? 0 : map->l_addr;
}

int64_t gpuctl_native_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int take_steps(struct loop *loop, int from, int to) {
    for (int i = from; i < to; i++) {
        if ((loop->result = gpuctl_native_call(&loop->steps[i]))) {
            loop->failed = i;
            return 0;
        }
    }
    return 1;
}

static int take_sample(struct loop *loop, struct sample *sample) {
    int waits = loop->call + 1;
    if (!take_steps(loop, 0, loop->call)) return 0;
    int64_t start = gpuctl_native_now();
    if (!take_steps(loop, loop->call, waits)) return 0;
    int64_t returned = gpuctl_native_now();
    if (!take_steps(loop, waits, loop->untimed)) return 0;
    int64_t end = waits < loop->untimed ? gpuctl_native_now() : returned;
    if (!take_steps(loop, loop->untimed, loop->count)) return 0;
    *sample = (struct sample){start, returned, end, loop->device_millis ? *loop->device_millis : 0};
    return 1;
}

size_t gpuctl_native_loop(struct loop *loop, struct sample *samples, size_t room, int64_t deadline) {
    size_t taken = 0;
    while (taken < room && take_sample(loop, &samples[taken]) && samples[taken++].end < deadline) {
    }
    return taken;
}
