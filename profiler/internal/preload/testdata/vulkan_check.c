// Compiles only if the layer's idea of Vulkan is that of Khronos's headers.
#include <stddef.h>
#include <vulkan/vk_layer.h>

#include "vulkan_types.h"

#define SAME(a, b) _Static_assert((long)(a) == (long)(b), #a)
#define FIELD(ours, field, theirs, their_field) SAME(offsetof(struct ours, field), offsetof(theirs, their_field))
SAME(VULKAN_OUT_OF_HOST_MEMORY, VK_ERROR_OUT_OF_HOST_MEMORY);
SAME(VULKAN_OUT_OF_DEVICE_MEMORY, VK_ERROR_OUT_OF_DEVICE_MEMORY);
SAME(VULKAN_INITIALIZATION_FAILED, VK_ERROR_INITIALIZATION_FAILED);
SAME(VULKAN_INSTANCE_LINK, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
SAME(VULKAN_DEVICE_LINK, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
SAME(VULKAN_HEAP_DEVICE_LOCAL, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT);
SAME(sizeof(struct vulkan_memory), sizeof(VkPhysicalDeviceMemoryProperties));
SAME(sizeof(struct vulkan_properties), sizeof(VkPhysicalDeviceProperties));
FIELD(vulkan_properties, name, VkPhysicalDeviceProperties, deviceName);
FIELD(vulkan_memory, types[1].heap, VkPhysicalDeviceMemoryProperties, memoryTypes[1].heapIndex);
FIELD(vulkan_memory, heaps[1].flags, VkPhysicalDeviceMemoryProperties, memoryHeaps[1].flags);
FIELD(vulkan_allocation, memory_type, VkMemoryAllocateInfo, memoryTypeIndex);
FIELD(vulkan_chain, link, VkLayerInstanceCreateInfo, u.pLayerInfo);
FIELD(vulkan_chain, link, VkLayerDeviceCreateInfo, u.pLayerInfo);
FIELD(vulkan_link, device_resolver, VkLayerDeviceLink, pfnNextGetDeviceProcAddr);
FIELD(vulkan_negotiation, physical_device_resolver, VkNegotiateLayerInterface, pfnGetPhysicalDeviceProcAddr);
