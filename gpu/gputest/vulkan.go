package gputest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// CompileC checks a C source that includes system headers, or skips the test if the header is missing.
// The arguments go to the compiler after the source. It returns the compiler's complaints.
func CompileC(t testing.TB, header, source string, args ...string) (complaints string, ok bool) {
	t.Helper()
	compile := func(source string, args ...string) (string, bool) {
		command := exec.Command(Tool(t, "cc"), append([]string{"-O2", "-Wall", "-Wextra", "-Werror", "-x", "c", "-"}, args...)...)
		command.Stdin = strings.NewReader(source)
		output, err := command.CombinedOutput()
		return string(output), err == nil
	}
	if _, found := compile("#include <"+header+">\n", "-fsyntax-only"); !found {
		t.Skip("missing tool:", header)
	}
	return compile("#include <stddef.h>\n#include <"+header+">\n"+source, args...)
}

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
