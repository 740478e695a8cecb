package tensor

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"strings"
)

// WriteNPY writes count little-endian elements from data as a one-dimensional
// array in NumPy's format 1.0. NumPy has no bfloat16, so that widens to float32.
func WriteNPY(w io.Writer, d DType, count int64, data io.Reader) error {
	descr := map[DType]string{Int32: "<i4", Uint32: "<u4", Float16: "<f2", BFloat16: "<f4", Float32: "<f4"}[d]
	const magic, alignment = "\x93NUMPY\x01\x00", 64
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%d,), }", descr, count)
	header += strings.Repeat(" ", -(len(magic)+2+len(header)+1)&(alignment-1)) + "\n"
	start := append(binary.LittleEndian.AppendUint16([]byte(magic), uint16(len(header))), header...)
	if _, err := w.Write(start); err != nil {
		return err
	}
	if d == BFloat16 {
		return widenBFloat16(w, count, data)
	}
	_, err := io.CopyN(w, data, count*int64(d.Size()))
	return err
}

func widenBFloat16(w io.Writer, count int64, data io.Reader) error {
	in, out := bufio.NewReaderSize(data, 1<<20), bufio.NewWriterSize(w, 1<<20)
	var element [4]byte
	for range count {
		if _, err := io.ReadFull(in, element[2:]); err != nil {
			return err
		}
		if _, err := out.Write(element[:]); err != nil {
			return err
		}
	}
	return out.Flush()
}
