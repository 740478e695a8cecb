// Package tensor names the element types of GPU buffers, reads and writes tensor files, and compares tensors.
package tensor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/x448/float16"
)

// DType is an element type.
type DType string

// The element types.
const (
	Int32    DType = "int32"
	Uint32   DType = "uint32"
	Float16  DType = "float16"
	BFloat16 DType = "bfloat16"
	Float32  DType = "float32"
	Float64  DType = "float64"
	Bool     DType = "bool"
	Int8     DType = "int8"
	Uint8    DType = "uint8"
	Int16    DType = "int16"
	Uint16   DType = "uint16"
	Int64    DType = "int64"
	Uint64   DType = "uint64"
)

// DTypes lists the element types of collectives.
func DTypes() []DType { return []DType{Int32, Uint32, Float16, BFloat16, Float32} }

// ParseDType is ParseAnyDType for one of DTypes.
func ParseDType(name string) (DType, error) {
	if d, _ := ParseAnyDType(name); slices.Contains(DTypes(), d) {
		return d, nil
	}
	return "", fmt.Errorf("unknown type %q; the types are int32, uint32, float16, bfloat16 and float32", name)
}

// ParseAnyDType reads a type's name in either case. It also takes half, float, double, int and uint, as GLSL and nccl-tests do.
func ParseAnyDType(name string) (DType, error) {
	d := DType(strings.ToLower(name))
	if d = cmp.Or(map[DType]DType{"half": Float16, "float": Float32, "double": Float64, "int": Int32, "uint": Uint32}[d], d); d.Size() == 0 {
		return "", fmt.Errorf("unknown type %q; the types are float16, bfloat16, float32, float64, int8 to int64, uint8 to uint64, and bool", name)
	}
	return d, nil
}

// Size returns the bytes in an element, or 0 for an unknown type.
func (d DType) Size() int {
	switch d {
	case Bool, Int8, Uint8:
		return 1
	case Float16, BFloat16, Int16, Uint16:
		return 2
	case Int32, Uint32, Float32:
		return 4
	case Float64, Int64, Uint64:
		return 8
	}
	return 0
}

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d == Float16 || d == BFloat16 || d == Float32 || d == Float64 }

// Value returns the number that an element's bits stand for. It is for the types of DTypes.
func (d DType) Value(bits uint32) float64 {
	switch d {
	case Int32:
		return float64(int32(bits))
	case Float16:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case BFloat16:
		return float64(math.Float32frombits(bits << 16))
	case Float32:
		return float64(math.Float32frombits(bits))
	}
	return float64(bits)
}

// Round returns the bits of the element of a floating-point type, up to 32 bits wide,
// that is nearest to v. Ties go to the even one.
func (d DType) Round(v float32) uint32 {
	bits := math.Float32bits(v)
	switch {
	case d == Float16:
		return uint32(float16.Fromfloat32(v).Bits())
	case d != BFloat16:
		return bits
	case math.IsNaN(float64(v)):
		return 0x7fff
	}
	return (bits + 0x7fff + bits>>16&1) >> 16
}
