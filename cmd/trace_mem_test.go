package cmd

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"gpuctl/gpu/gputest"
)

// traceParams share the user's cache, so that the library is not compiled for each script.
func traceParams(t *testing.T, script string, variables ...string) testscript.Params {
	cache, _ := os.UserCacheDir()
	params := scriptParams(t, "", append(variables, "XDG_CACHE_HOME="+cache)...)
	params.Files = []string{filepath.Join("testdata/trace", script+".txtar")}
	return params
}

func TestTraceMem(t *testing.T) {
	program := "PROGRAM=" + gputest.DriverProgram(t, gputest.MemoryDriver(t))
	nvml := "GPUCTL_NVML_LIBRARY=" + gputest.NVMLLibrary(t, false)
	for _, script := range []string{"outputs", "signals"} {
		testscript.Run(t, traceParams(t, script, program, nvml))
	}
}

func TestTraceMemLeavesProgramsAsTheyAre(t *testing.T) { testscript.Run(t, traceParams(t, "guest")) }

func TestTraceMemLeavesPythonAsItIs(t *testing.T) {
	testscript.Run(t, traceParams(t, "python", "PYTHON="+gputest.TraceTool(t, "python3.13/bin/python")))
}
