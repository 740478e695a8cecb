package gputest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// MemoryDriver compiles a stand-in for libcuda that any process can load, and returns its folder.
// It keeps books on memory and runs nothing; see testdata/libcuda_memory.c.
func MemoryDriver(t testing.TB) string {
	t.Helper()
	folder := t.TempDir()
	flags := []string{"-O2", "-Wextra", "-isystem", CUDAHeaders(t), "-Wl,-soname,libcuda.so.1,-Bsymbolic"}
	if err := compileLibrary(filepath.Join(folder, "libcuda.so.1"), "libcuda_memory.c", flags...); err != nil {
		t.Fatal(err)
	}
	return folder
}

// DriverProgram compiles testdata/driver_program.c against the libcuda in a folder.
func DriverProgram(t testing.TB, driver string) string {
	t.Helper()
	_, thisFile, _, _ := runtime.Caller(0)
	here := filepath.Dir(thisFile)
	return Compile(t, "driver_program", filepath.Join(here, "testdata", "driver_program.c"), "-isystem", CUDAHeaders(t),
		"-I", filepath.Join(here, "../../profiler/internal/preload/api"), filepath.Join(driver, "libcuda.so.1"), "-Wl,-rpath,"+driver)
}

// Compile builds C with debug information and no warnings, and returns the output's path.
func Compile(t testing.TB, name string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	args = append([]string{"-g", "-O2", "-fno-optimize-sibling-calls", "-Wall", "-Wextra", "-Werror", "-o", path}, args...)
	if output, err := exec.Command("cc", append(args, "-ldl", "-lpthread")...).CombinedOutput(); err != nil {
		t.Fatalf("compiling %s: %v\n%s", name, err, output)
	}
	return path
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
