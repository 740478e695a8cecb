// As much of Vulkan and its loader's layer interface as the layer needs. The tests check it against Khronos's headers.
#pragma once
#include <stdint.h>

enum {
    VULKAN_OUT_OF_HOST_MEMORY = -1,
    VULKAN_OUT_OF_DEVICE_MEMORY = -2,
    VULKAN_INITIALIZATION_FAILED = -3,
    VULKAN_INSTANCE_LINK = 47,
    VULKAN_DEVICE_LINK = 48,
    VULKAN_HEAP_DEVICE_LOCAL = 1,
};

typedef void *vulkan_resolver(void *object, const char *name);

struct vulkan_negotiation {
    int type;
    void *next;
    uint32_t version;
    vulkan_resolver *instance_resolver, *device_resolver, *physical_device_resolver;
};

struct vulkan_link {
    struct vulkan_link *next;
    // An instance's link has another function in the second place.
    vulkan_resolver *instance_resolver, *device_resolver;
};

// A structure in the chain of a create call. Only the loader's have the last two fields.
struct vulkan_chain {
    int type;
    struct vulkan_chain *next;
    int function;
    struct vulkan_link *link;
};

struct vulkan_allocation {
    int type;
    const void *next;
    uint64_t bytes;
    uint32_t memory_type;
};

struct vulkan_memory {
    uint32_t type_count;
    struct {
        uint32_t flags, heap;
    } types[32];
    uint32_t heap_count;
    struct {
        uint64_t bytes;
        uint32_t flags;
    } heaps[16];
};

struct vulkan_properties {
    uint32_t versions_and_ids[5];
    char name[256];
    uint64_t rest[68];
};
