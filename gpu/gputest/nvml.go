package gputest

import (
	"os/exec"
	"strings"
	"testing"
)

// NVMLLibrary compiles a stand-in for NVML against NVIDIA's nvml.h, as go-nvml ships it, and returns its path.
// The variable STAND_IN_NVML sets its state; see testdata/libnvml.c. An old one lacks most functions.
func NVMLLibrary(t testing.TB, old bool) string {
	t.Helper()
	headers, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml").Output()
	if err != nil {
		t.Fatal(err)
	}
	flags := []string{"-isystem", strings.TrimSpace(string(headers))}
	if old {
		flags = append(flags, "-DOLD_DRIVER")
	}
	return compileLibrary(t, "libnvidia-ml.so.1", "libnvml.c", flags...)
}
