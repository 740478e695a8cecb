package cmd

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"gpuctl/gpu/gputest"
)

func onLavapipe(t *testing.T) []string {
	gputest.Tool(t, "glslc")
	// Scripts have no home, and share a cache so that each shader is compiled once.
	return append(gputest.Lavapipe(t), "XDG_CACHE_HOME="+t.TempDir())
}

func TestKernelScripts(t *testing.T) {
	gputest.Tool(t, "spirv-val")
	testscript.Run(t, scriptParams(t, "testdata/kernel", onLavapipe(t)...))
}

// The examples are the three sample jobs, so they run under the validation layer.
func TestKernelExamplesRun(t *testing.T) {
	page, err := os.ReadFile("../docs/run-kernel.md")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for name, text := range map[string]string{"help": newRunKernel(&invocation{}).Example, "manual": string(page)} {
		script := ""
		for _, line := range regexp.MustCompile(`(?m)^ *(gpuctl run-kernel .*)`).FindAllStringSubmatch(text, -1) {
			script += "exec " + line[1] + "\n! stdout Validation\n"
		}
		if script == "" {
			t.Errorf("the %s has no example", name)
		}
		if err := os.WriteFile(filepath.Join(dir, name+".txt"), []byte(script), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	testscript.Run(t, scriptParams(t, dir, slices.Concat(onLavapipe(t), gputest.VulkanValidation(t))...))
}
