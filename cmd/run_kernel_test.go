package cmd

import (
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
