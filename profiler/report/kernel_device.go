package report

import "fmt"

// VulkanDevice is how Vulkan sees a device.
type VulkanDevice struct {
	// Index is what run-kernel's --device calls it.
	Index   int    `json:"index"`
	Version string `json:"version"`
	// Kind is discrete, integrated, virtual, software or other. A software device is the CPU.
	Kind string `json:"kind"`
}

func (v VulkanDevice) String() string {
	if v.Kind == "software" {
		return fmt.Sprint(v.Index, " (software)")
	}
	return fmt.Sprint(v.Index)
}
