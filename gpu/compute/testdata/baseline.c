// The least that C needs to run one recorded dispatch again and again.
// Usage: baseline DEVICE SHADER.spv. For each count on stdin it prints that many runs' nanoseconds.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <vulkan/vulkan.h>

#define TRY(call) \
    if ((call) < 0) fprintf(stderr, "%s failed\n", #call), exit(1)
#define INFO(type, name, ...) (&(type){.sType = VK_STRUCTURE_TYPE_##name, __VA_ARGS__})

static VkDevice open_device(int index, uint32_t *host_memory) {
    VkInstance instance;
    TRY(vkCreateInstance(INFO(VkInstanceCreateInfo, INSTANCE_CREATE_INFO,
                              .pApplicationInfo = INFO(VkApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1)),
                         NULL, &instance));
    VkPhysicalDevice all[64];
    TRY(vkEnumeratePhysicalDevices(instance, &(uint32_t){64}, all));
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(all[index], &memory);
    while (!(memory.memoryTypes[*host_memory].propertyFlags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT)) ++*host_memory;
    VkDevice device;
    TRY(vkCreateDevice(all[index],
                       INFO(VkDeviceCreateInfo, DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                            .pQueueCreateInfos = INFO(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &(float){1})),
                       NULL, &device));
    return device;
}

static VkDescriptorSet bind_buffer(VkDevice device, uint32_t host_memory, VkDescriptorSetLayout layout) {
    VkBuffer buffer;
    VkMemoryRequirements needs;
    VkDeviceMemory memory;
    VkDescriptorPool pool;
    VkDescriptorSet set;
    TRY(vkCreateBuffer(device, INFO(VkBufferCreateInfo, BUFFER_CREATE_INFO, .size = 4, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), NULL, &buffer));
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    TRY(vkAllocateMemory(device, INFO(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = needs.size, .memoryTypeIndex = host_memory), NULL, &memory));
    TRY(vkBindBufferMemory(device, buffer, memory, 0));
    TRY(vkCreateDescriptorPool(device,
                               INFO(VkDescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1,
                                    .pPoolSizes = &(VkDescriptorPoolSize){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}),
                               NULL, &pool));
    TRY(vkAllocateDescriptorSets(
        device, INFO(VkDescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorPool = pool, .descriptorSetCount = 1, .pSetLayouts = &layout), &set));
    vkUpdateDescriptorSets(device, 1,
                           INFO(VkWriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .descriptorCount = 1,
                                .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, .pBufferInfo = &(VkDescriptorBufferInfo){buffer, 0, 4}),
                           0, NULL);
    return set;
}

static VkPipeline compile(VkDevice device, VkPipelineLayout layout, const char *path) {
    static uint32_t code[4096];
    FILE *file = fopen(path, "rb");
    TRY(file ? 0 : -1);
    VkShaderModule module;
    VkPipeline pipeline;
    size_t size = fread(code, 1, sizeof code, file);
    TRY(vkCreateShaderModule(device, INFO(VkShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code), NULL, &module));
    TRY(vkCreateComputePipelines(device, NULL, 1,
                                 INFO(VkComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO, .layout = layout,
                                      .stage = *INFO(VkPipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                     .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main")),
                                 NULL, &pipeline));
    return pipeline;
}

static VkCommandBuffer record(VkDevice device, uint32_t host_memory, const char *shader) {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkDescriptorSetLayoutBinding binding = {0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    TRY(vkCreateDescriptorSetLayout(
        device, INFO(VkDescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &binding), NULL, &set_layout));
    TRY(vkCreatePipelineLayout(device, INFO(VkPipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &set_layout), NULL, &layout));
    TRY(vkCreateCommandPool(device, INFO(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO), NULL, &pool));
    TRY(vkAllocateCommandBuffers(device, INFO(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = 1), &commands));
    TRY(vkBeginCommandBuffer(commands, INFO(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO)));
    VkDescriptorSet set = bind_buffer(device, host_memory, set_layout);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, compile(device, layout, shader));
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, NULL);
    vkCmdDispatch(commands, 1, 1, 1);
    // Without this the host may not read the result.
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         INFO(VkMemoryBarrier, MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT, .dstAccessMask = VK_ACCESS_HOST_READ_BIT), 0,
                         NULL, 0, NULL);
    TRY(vkEndCommandBuffer(commands));
    return commands;
}

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    uint32_t host_memory = 0;
    VkDevice device = open_device(atoi(argv[1]), &host_memory);
    VkCommandBuffer commands = record(device, host_memory, argv[2]);
    VkQueue queue;
    VkFence fence;
    vkGetDeviceQueue(device, 0, 0, &queue);
    TRY(vkCreateFence(device, INFO(VkFenceCreateInfo, FENCE_CREATE_INFO), NULL, &fence));
    const VkSubmitInfo *submit = INFO(VkSubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands);
    for (int count; scanf("%d", &count) == 1;) {
        long start = now();
        while (count--) {
            TRY(vkResetFences(device, 1, &fence));
            TRY(vkQueueSubmit(queue, 1, submit, fence));
            TRY(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
        }
        printf("%ld\n", now() - start);
        fflush(stdout);
    }
    return 0;
}
