package mpi

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gpuctl/gpu/gputest"
)

func TestDeclarationsMatchTheRealHeaders(t *testing.T) {
	for _, compiler := range []string{"mpicc.openmpi", "mpicc.mpich"} {
		t.Run(compiler, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "declarations")
			for _, command := range [][]string{{gputest.Tool(t, compiler), "-Wall", "-Werror", "-o", program, "testdata/declarations.c"}, {program}} {
				if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
					t.Fatalf("%v: %v\n%s", command, err, output)
				}
			}
		})
	}
}

func TestALibraryThatIsNotMPIIsRefused(t *testing.T) {
	if _, err := Load("libmissing.so", "libm.so.6"); err == nil || !strings.Contains(err.Error(), "neither Open MPI") {
		t.Errorf("got %v", err)
	}
}
