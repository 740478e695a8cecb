/* Marks for `gpuctl trace-mem` and `gpuctl trace-comm`, in C and C++.
 * In a program that is not traced they do nothing. Before glibc 2.34, link with -ldl. */
#ifndef GPUCTL_H
#define GPUCTL_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Copies a function of the preloaded library to *function, and says whether there is one. */
static inline int gpuctl_find(void *function, const char *name) {
    void *found = dlsym(NULL, name); /* RTLD_DEFAULT, which needs _GNU_SOURCE */
    if (!found) dlerror();
    memcpy(function, &found, sizeof found);
    return found != NULL;
}

/* Ends a step. */
static inline void gpuctl_step(void) {
    void (*step)(int);
    if (gpuctl_find(&step, "gpuctl_trace_step")) step(0);
}

/* Names the owner of the block that holds an address. For Vulkan, pass the VkDeviceMemory. */
static inline void gpuctl_report_tensor(uint64_t address, const char *owner) {
    void (*tag)(const uint64_t *, size_t, const char *, int);
    if (gpuctl_find(&tag, "gpuctl_trace_tag")) tag(&address, 1, owner, 0);
}

/* Limit trace-comm to the calls between them. They nest, and count for the whole process. */
static inline void gpuctl_comm_start(void) {
    void (*region)(int);
    if (gpuctl_find(&region, "gpuctl_trace_region")) region(1);
}

static inline void gpuctl_comm_stop(void) {
    void (*region)(int);
    if (gpuctl_find(&region, "gpuctl_trace_region")) region(0);
}

#endif
