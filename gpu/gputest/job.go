package gputest

import (
	"os"
	"path/filepath"
	"testing"
)

// RealNCCL returns the flags that compile against NVIDIA's nccl.h, and the path of its library, or skips the test.
func RealNCCL(t testing.TB) (includes []string, library string) {
	t.Helper()
	root := filepath.Dir(filepath.Dir(Tool(t, "ptxas")))
	if _, err := os.Stat(filepath.Join(root, "include/nccl.h")); err != nil {
		t.Skip("missing tool: nccl.h")
	}
	// The headers of the small floats need the whole toolkit, and nccl.h uses nothing from them.
	includes = []string{"-D__CUDA_FP16_H__", "-D__CUDA_BF16_H__", "-D__CUDA_FP8_H__", "-isystem", CUDAHeaders(t), "-isystem", filepath.Join(root, "include")}
	return includes, filepath.Join(root, "lib/libnccl.so.2")
}

// JobSource returns the path of a file in testdata/job, which holds a stand-in NCCL for many processes and a program that uses it.
func JobSource(name string) string {
	return besideSource("testdata/job/" + name)
}

// JobLibrary compiles the stand-in under a name, such as libnccl.so.2, and returns its path.
func JobLibrary(t testing.TB, name string) string {
	t.Helper()
	includes, _ := RealNCCL(t)
	return Compile(t, name, append(includes, "-shared", "-fPIC", "-Wl,-soname,"+name, JobSource("nccl.c"))...)
}

// JobProgram compiles a program that uses NCCL, with the stand-in's library or its source among the arguments.
func JobProgram(t testing.TB, source string, args ...string) string {
	t.Helper()
	includes, _ := RealNCCL(t)
	api := besideSource("../../profiler/internal/preload/api")
	return Compile(t, "job", append(append(includes, "-I", api, source), args...)...)
}
