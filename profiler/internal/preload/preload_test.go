package preload

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"gpuctl/gpu/gputest"
)

func checkSyntax(t *testing.T, compiler string, args ...string) {
	t.Helper()
	args = append([]string{"-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-Ilibrary"}, args...)
	if output, err := exec.Command(gputest.Tool(t, compiler), args...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestTheTapMatchesNVIDIAsHeaders(t *testing.T) {
	checkSyntax(t, "c++", "-std=c++17", "-isystem", gputest.CUDAHeaders(t), "testdata/cuda_check.cc")
}

func TestTheWrappersMatchNCCLsHeader(t *testing.T) {
	includes, _ := gputest.RealNCCL(t)
	checkSyntax(t, "c++", append(includes, "-std=c++17", "testdata/nccl_check.cc")...)
}

func TestTheLayerMatchesKhronosHeaders(t *testing.T) {
	if exec.Command("cc", "-E", "-include", "vulkan/vk_layer.h", "-xc", os.DevNull).Run() != nil {
		t.Skip("missing tool: the Vulkan headers")
	}
	checkSyntax(t, "cc", "testdata/vulkan_check.c")
}

func TestTheUsersHeaderIsStrictCAndCPlusPlus(t *testing.T) {
	checkSyntax(t, "cc", "-std=c99", "-pedantic", "-xc", "api/gpuctl.h")
	checkSyntax(t, "c++", "-std=c++11", "-pedantic", "-xc++", "api/gpuctl.h")
}

func TestManyFirstUsesCompileOnceWithNoWarning(t *testing.T) {
	home := t.TempDir()
	compiler := filepath.Join(home, "counting-cc")
	if err := os.WriteFile(compiler, []byte("#!/bin/sh\necho >>\"$0.runs\"\nexec cc -Wall -Wextra -Werror \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("XDG_CACHE_HOME", home)
	t.Setenv("CC", compiler)
	var users errgroup.Group
	for range 16 {
		users.Go(func() error {
			folder, err := Locate()
			if err == nil && (!built(folder) || !strings.HasPrefix(folder, home)) {
				t.Errorf("%s is not a built library in the cache", folder)
			}
			return err
		})
	}
	if err := users.Wait(); err != nil {
		t.Fatal(err)
	}
	if runs, _ := os.ReadFile(compiler + ".runs"); len(runs) != 1 {
		t.Errorf("the compiler ran %d times", len(runs))
	}
}

func TestACacheThatOthersCanWriteToIsNotUsed(t *testing.T) {
	home, temporary := t.TempDir(), t.TempDir()
	t.Setenv("XDG_CACHE_HOME", home)
	t.Setenv("TMPDIR", temporary)
	for _, parent := range []string{home, temporary} {
		cache, err := privateCache()
		if err != nil || !strings.HasPrefix(cache, parent) {
			t.Fatalf("got %s and %v, want a folder in %s", cache, err, parent)
		}
		if err := os.Chmod(cache, 0o777); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := privateCache(); err == nil || !strings.Contains(err.Error(), "XDG_CACHE_HOME") {
		t.Errorf("got %v", err)
	}
}

func TestNoCompilerIsExplained(t *testing.T) {
	t.Setenv("CC", "absent-cc")
	if _, err := Build(t.TempDir()); err == nil || !strings.Contains(err.Error(), "needs a C compiler") {
		t.Errorf("got %v", err)
	}
}
