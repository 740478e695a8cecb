// Allocates on the CPU's Vulkan device, and leaves one block for each of two ways to leak.
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#include "gpuctl.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(99)))
#define REQUEST(bytes) &(VkMemoryAllocateInfo){.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = bytes}

static VkDevice open_device(VkPhysicalDevice physical) {
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = (float[]){1}};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue};
    VkDevice device;
    CHECK(vkCreateDevice(physical, &info, NULL, &device) == VK_SUCCESS);
    return device;
}

int main(void) {
    VkInstance instance;
    VkPhysicalDevice physical;
    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO}, NULL, &instance) == VK_SUCCESS);
    CHECK(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical) >= VK_SUCCESS);
    VkDevice first = open_device(physical), second = open_device(physical);
    PFN_vkAllocateMemory allocate = (PFN_vkAllocateMemory)vkGetDeviceProcAddr(second, "vkAllocateMemory");

    VkDeviceMemory memory[4];
    CHECK(vkAllocateMemory(first, REQUEST(1 << 12), NULL, &memory[0]) == VK_SUCCESS);
    CHECK(allocate(second, REQUEST(1 << 13), NULL, &memory[1]) == VK_SUCCESS); // site: with its device
    gpuctl_report_tensor((uint64_t)memory[0], "staging");
    vkFreeMemory(first, memory[0], NULL);
    vkFreeMemory(first, VK_NULL_HANDLE, NULL);
    CHECK(vkAllocateMemory(first, REQUEST(1 << 14), NULL, &memory[2]) == VK_SUCCESS); // site: at exit
    CHECK(vkAllocateMemory(first, REQUEST(1ull << 60), NULL, &memory[3]) != VK_SUCCESS);
    vkDestroyDevice(second, NULL);
    return 0;
}
