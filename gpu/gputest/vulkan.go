package gputest

import (
	"path/filepath"
	"strings"
	"testing"
)

// Lavapipe returns the variables that make Mesa's software device the only Vulkan device, or skips the test.
func Lavapipe(t testing.TB) []string {
	t.Helper()
	manifests := vulkanManifests(t, "icd.d/lvp_icd*.json", "lavapipe")
	return []string{"VK_DRIVER_FILES=" + manifests, "VK_ICD_FILENAMES=" + manifests}
}

// NoVulkan returns the variables that hide every Vulkan driver.
func NoVulkan() []string {
	return []string{"VK_DRIVER_FILES=/nonexistent.json", "VK_ICD_FILENAMES=/nonexistent.json"}
}

// VulkanValidation returns the variables that turn on Khronos's validation layer with its checks of
// synchronisation, or skips the test. The layer writes its findings to stdout.
func VulkanValidation(t testing.TB) []string {
	t.Helper()
	vulkanManifests(t, "explicit_layer.d/VkLayer_khronos_validation.json", "Vulkan's validation layer")
	return []string{"VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation", "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"}
}

func vulkanManifests(t testing.TB, pattern, name string) string {
	t.Helper()
	for _, dir := range []string{"/usr/local/share/vulkan", "/usr/share/vulkan"} {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern)); found != nil {
			return strings.Join(found, ":")
		}
	}
	t.Skip("missing tool:", name)
	return ""
}
