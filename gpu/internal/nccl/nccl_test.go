package nccl

import (
	"regexp"
	"testing"

	"gpuctl/gpu/gputest"
)

func TestTheRealLibraryLoads(t *testing.T) {
	_, path := gputest.RealNCCL(t)
	l, err := Load(path)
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
