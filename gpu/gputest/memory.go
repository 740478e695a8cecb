package gputest

import (
	"os"
	"path/filepath"
	"testing"
)

// MemoryDriver compiles a stand-in for libcuda that any process can load, and returns its folder.
// It keeps books on memory and runs nothing; see testdata/libcuda_memory.c.
func MemoryDriver(t testing.TB) string {
	t.Helper()
	return filepath.Dir(compileLibrary(t, "libcuda.so.1", "libcuda_memory.c", "-isystem", CUDAHeaders(t), "-Wl,-soname,libcuda.so.1,-Bsymbolic"))
}

// DriverProgram compiles testdata/driver_program.c against the libcuda in a folder.
func DriverProgram(t testing.TB, driver string) string {
	t.Helper()
	return Compile(t, "driver_program", besideSource("testdata/driver_program.c"), "-isystem", CUDAHeaders(t),
		"-I", besideSource("../../profiler/internal/preload/api"), filepath.Join(driver, "libcuda.so.1"), "-Wl,-rpath,"+driver)
}

// TraceTool returns the file that matches a pattern in the folder of scripts/tools-trace, or skips the test.
func TraceTool(t testing.TB, pattern string) string {
	t.Helper()
	folder := os.Getenv("GPUCTL_TEST_TRACE_TOOLS")
	found, _ := filepath.Glob(filepath.Join(folder, pattern))
	if folder == "" || found == nil {
		t.Skip("missing tool:", pattern)
	}
	return found[0]
}
