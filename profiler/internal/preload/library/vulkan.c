// Vulkan's tap is a layer, since programs get most functions from the loader and not by linking.
#include "trace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "vulkan_types.h"

// An instance or a device, with what the next layer gave for it.
struct object {
    struct object *next;
    // The loader's dispatch table, which an instance shares with its physical devices.
    void *key;
    void *handle;
    vulkan_resolver *resolve;
    void (*destroy)(void *, const void *);
    int (*allocate)(void *, const struct vulkan_allocation *, const void *, uint64_t *);
    void (*release)(void *, uint64_t, const void *);
    uint16_t number;
    struct vulkan_memory memory;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object *objects;

static struct object *find(void *handle, bool remove) {
    pthread_mutex_lock(&lock);
    struct object **link = &objects;
    while (*link && (*link)->key != *(void **)handle) link = &(*link)->next;
    struct object *object = *link;
    if (object && remove) *link = object->next;
    pthread_mutex_unlock(&lock);
    return object;
}

// adopt keeps the object if its creation succeeded.
static bool adopt(struct object *object, int result, void **handle, vulkan_resolver *resolve, const char *destroy) {
    if (result) {
        free(object);
        return false;
    }
    *object = (struct object){.key = *(void **)*handle, .handle = *handle, .resolve = resolve, .destroy = resolve(*handle, destroy)};
    pthread_mutex_lock(&lock);
    object->next = objects, objects = object;
    pthread_mutex_unlock(&lock);
    return true;
}

// take_link returns the next layer's functions, and moves the chain on for it.
static struct vulkan_link *take_link(struct vulkan_chain *chain, int type) {
    while (chain && (chain->type != type || chain->function != 0)) chain = chain->next;
    struct vulkan_link *link = chain ? chain->link : NULL;
    if (link) chain->link = link->next;
    return link;
}

static int create_instance(struct vulkan_chain *info, const void *allocator, void **out) {
    struct vulkan_link *link = take_link(info, VULKAN_INSTANCE_LINK);
    if (!link) return VULKAN_INITIALIZATION_FAILED;
    struct object *instance = malloc(sizeof *instance);
    if (!instance) return VULKAN_OUT_OF_HOST_MEMORY;
    vulkan_resolver *resolve = link->instance_resolver;
    int result = ((__typeof__(create_instance) *)resolve(NULL, "vkCreateInstance"))(info, allocator, out);
    adopt(instance, result, out, resolve, "vkDestroyInstance");
    return result;
}

// describe numbers a physical device by its place in the instance's list, which is the same in every instance.
static void describe(struct object *device, const struct object *instance, void *physical) {
    void *all[64];
    uint32_t count = LENGTH(all);
    int (*list)(void *, uint32_t *, void **) = instance->resolve(instance->handle, "vkEnumeratePhysicalDevices");
    if (list(instance->handle, &count, all) < 0) count = 0;
    device->number = UNKNOWN_DEVICE;
    for (uint32_t i = 0; i < count; i++)
        if (all[i] == physical) device->number = i;

    struct vulkan_properties properties;
    void (*get)(void *, void *) = instance->resolve(instance->handle, "vkGetPhysicalDeviceProperties");
    get(physical, &properties);
    get = instance->resolve(instance->handle, "vkGetPhysicalDeviceMemoryProperties");
    get(physical, &device->memory);
    record_device(LAYER_VULKAN, device->number, properties.name, "");
}

static int create_device(void *physical, struct vulkan_chain *info, const void *allocator, void **out) {
    struct vulkan_link *link = take_link(info, VULKAN_DEVICE_LINK);
    struct object *instance = find(physical, false);
    if (!link || !instance) return VULKAN_INITIALIZATION_FAILED;
    struct object *device = malloc(sizeof *device);
    if (!device) return VULKAN_OUT_OF_HOST_MEMORY;
    vulkan_resolver *resolve = link->device_resolver;
    int result = ((__typeof__(create_device) *)link->instance_resolver(instance->handle, "vkCreateDevice"))(physical, info, allocator, out);
    if (adopt(device, result, out, resolve, "vkDestroyDevice")) {
        device->allocate = resolve(*out, "vkAllocateMemory");
        device->release = resolve(*out, "vkFreeMemory");
        describe(device, instance, physical);
    }
    return result;
}

static void destroy(void *handle, const void *allocator) {
    struct object *object = handle ? find(handle, true) : NULL;
    if (!object) return;
    if (object->allocate) record_event(TAP_COUNT, NO_STACK, EVENT(KIND_CONTEXT_END, LAYER_VULKAN, .owner = (uintptr_t)handle));
    object->destroy(handle, allocator);
    free(object);
}

static int allocate(void *handle, const struct vulkan_allocation *request, const void *allocator, uint64_t *out) {
    struct object *device = find(handle, false);
    int result = device->allocate(handle, request, allocator, out);
    if (result && result != VULKAN_OUT_OF_DEVICE_MEMORY && result != VULKAN_OUT_OF_HOST_MEMORY) return result;
    const struct vulkan_memory *memory = &device->memory;
    bool local = request->memory_type < memory->type_count &&
                 memory->heaps[memory->types[request->memory_type].heap].flags & VULKAN_HEAP_DEVICE_LOCAL;
    record_event(TAP_VULKAN, FULL_STACK,
                 EVENT(result ? KIND_OUT_OF_MEMORY : KIND_ALLOC, LAYER_VULKAN, .address = result ? 0 : *out, .bytes = request->bytes,
                       .owner = (uintptr_t)handle, .device = device->number, .memory = local ? MEMORY_DEVICE : MEMORY_HOST));
    return result;
}

static void release(void *handle, uint64_t memory, const void *allocator) {
    if (memory) record_event(TAP_VULKAN, NO_STACK, EVENT(KIND_FREE, LAYER_VULKAN, .address = memory, .owner = (uintptr_t)handle));
    find(handle, false)->release(handle, memory, allocator);
}

static void *resolve_for_device(void *handle, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) return resolve_for_device;
    if (!strcmp(name, "vkDestroyDevice")) return destroy;
    if (!strcmp(name, "vkAllocateMemory")) return allocate;
    if (!strcmp(name, "vkFreeMemory")) return release;
    struct object *object = handle ? find(handle, false) : NULL;
    return object ? object->resolve(handle, name) : NULL;
}

static void *resolve_for_instance(void *handle, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) return resolve_for_instance;
    if (!strcmp(name, "vkCreateInstance")) return create_instance;
    if (!strcmp(name, "vkDestroyInstance")) return destroy;
    if (!strcmp(name, "vkCreateDevice")) return create_device;
    return resolve_for_device(handle, name);
}

// The manifest names this function. Under its usual name, other layers' calls to their own would bind to it.
EXPORT int gpuctl_negotiate_layer(struct vulkan_negotiation *loader) {
    if (loader->version < 2) return VULKAN_INITIALIZATION_FAILED;
    loader->version = 2;
    loader->instance_resolver = resolve_for_instance;
    loader->device_resolver = resolve_for_device;
    loader->physical_device_resolver = NULL;
    return 0;
}
