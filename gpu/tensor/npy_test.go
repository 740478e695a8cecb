package tensor

import (
	"bytes"
	"strings"
	"testing"
)

func TestNPYHasAnAlignedHeaderAndWidensBFloat16(t *testing.T) {
	var file bytes.Buffer
	if err := WriteNPY(&file, BFloat16, 2, strings.NewReader("\x80\x3f\x00\xc0")); err != nil {
		t.Fatal(err)
	}
	header := "\x93NUMPY\x01\x00\x76\x00{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }"
	if want := header + strings.Repeat(" ", 127-len(header)) + "\n\x00\x00\x80\x3f\x00\x00\x00\xc0"; file.String() != want {
		t.Errorf("got %q", file.String())
	}
}

func TestBFloat16RoundsTiesToEven(t *testing.T) {
	for v, want := range map[float32]float64{257: 256, 259: 260, 257.5: 258, -257: -256} {
		if got := BFloat16.Value(BFloat16.Round(v)); got != want {
			t.Errorf("%v rounds to %v", v, got)
		}
	}
}
