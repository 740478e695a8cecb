package nccl

import (
	"path/filepath"
	"regexp"
	"testing"

	"gpuctl/gpu/gputest"
)

func TestTheRealLibraryLoads(t *testing.T) {
	l, err := Load(filepath.Join(gputest.NCCLRoot(t), "lib", defaultLibrary))
	if err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`^NCCL 2\.\d\d\.\d+$`).MatchString(l.Version) {
		t.Error(l.Version)
	}
	if err := l.Group(func() error { return nil }); err != nil {
		t.Error(err)
	}
}
