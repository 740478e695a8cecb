// Package aitemplate is AITemplate's model_interface.h, for Go. It refuses the orders of
// calls that the runtime accepts and then gets wrong.
//
// Loading a library runs its code in this process. The runtime gives the cause of a failure only
// on stderr. It uses the calling thread's CUDA context, and else that of GPU 0. A function that
// an older build lacks gives an error that wraps gpu.ErrNotSupported.
package aitemplate

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"gpuctl/gpu"
	"gpuctl/gpu/internal/elffile"
	"gpuctl/gpu/internal/native"
	"gpuctl/gpu/tensor"
)

// Library is a compiled model. It stays loaded until the process ends.
type Library struct{ library native.Library }

// Load loads a model's shared object.
func Load(path string) (l *Library, err error) {
	file, err := elffile.Read(path)
	if err != nil {
		return nil, err
	}
	if file.Defines["AITemplateModelContainerCreate"] == 0 {
		return nil, fmt.Errorf("%s is not an AITemplate model", path)
	}
	folder, err := os.MkdirTemp("", "gpuctl-model-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	if path, err = file.Loadable(folder); err != nil {
		return nil, err
	}
	library, err := native.Open(path)
	if err != nil {
		return nil, err
	}
	return &Library{library}, nil
}

func (l *Library) function(name string) native.Func { return l.library.Func("AITemplate" + name) }

func (l *Library) do(name string, arguments ...any) error {
	f := l.function(name)
	if !f.Exists() {
		return fmt.Errorf("%s is %w: the model was built by an older AITemplate", f.Name, gpu.ErrNotSupported)
	}
	return f.Do(arguments...)
}

// Stream is a CUDA or HIP stream. The zero value is the default stream.
type Stream uintptr

// Data is a dense, row-major tensor in device memory.
type Data struct {
	Address uintptr
	DType   tensor.DType
	Shape   tensor.Shape
}

func (d Data) bytes() (int64, error) {
	count, err := d.Shape.Count()
	return count * int64(d.DType.Size()), err
}

// dtypes is indexed by AITemplateDtype.
func dtypes() []tensor.DType {
	return []tensor.DType{"", tensor.Float16, tensor.Float32, tensor.Int32, tensor.Int64, tensor.Bool, tensor.BFloat16}
}

func dtypeOf(code int32) (tensor.DType, error) {
	if code < 1 || int(code) >= len(dtypes()) {
		return "", fmt.Errorf("the model uses the unknown type number %d", code)
	}
	return dtypes()[code], nil
}

// rawShape is AITemplateParamShape, and rawData is AITData.
type (
	rawShape struct{ sizes, rank uintptr }
	rawData  struct {
		address uintptr
		shape   rawShape
		dtype   int32
	}
)

// pack returns an array of AITData. A type that AITemplate lacks becomes one that it refuses.
func pack(arena *native.Arena, tensors []Data) uintptr {
	raw := make([]rawData, len(tensors))
	for i, d := range tensors {
		raw[i] = rawData{d.Address, rawShape{native.Put(arena, d.Shape...), uintptr(len(d.Shape))}, int32(max(slices.Index(dtypes(), d.DType), 0))}
	}
	return native.Put(arena, raw...)
}

// Alloc returns device memory for a tensor, which the caller frees.
func (l *Library) Alloc(dtype tensor.DType, shape tensor.Shape) (Data, error) {
	d := Data{DType: dtype, Shape: shape}
	bytes, err := d.bytes()
	if err != nil {
		return Data{}, err
	}
	// The runtime takes a null pointer for a tensor that was never set.
	var address uintptr
	err = l.do("DeviceMalloc", &address, max(bytes, 1), 0, true)
	d.Address = address
	return d, err
}

// Free frees what Alloc or Upload returned.
func (l *Library) Free(d Data) error { return l.do("DeviceFree", d.Address, 0, true) }

// The values of AITemplateMemcpyKind.
const (
	toDevice = iota
	toHost
	onDevice
)

// Upload copies a tensor to new device memory, which the caller frees.
func (l *Library) Upload(t tensor.Tensor) (Data, error) {
	if err := t.Validate(); err != nil {
		return Data{}, err
	}
	d, err := l.Alloc(t.DType, t.Shape)
	if err != nil {
		return Data{}, err
	}
	if err := l.do("Memcpy", d.Address, t.Data, len(t.Data), toDevice, 0, true); err != nil {
		return Data{}, errors.Join(err, l.Free(d))
	}
	return d, nil
}

// Download copies a tensor to the host, after the work in a stream.
func (l *Library) Download(d Data, stream Stream) (tensor.Tensor, error) {
	bytes, err := d.bytes()
	if err != nil {
		return tensor.Tensor{}, err
	}
	t := tensor.Tensor{DType: d.DType, Shape: d.Shape, Data: make([]byte, bytes)}
	return t, l.do("Memcpy", t.Data, d.Address, bytes, toHost, stream, true)
}

// Synchronize waits for a stream, and reports whether its work failed.
func (l *Library) Synchronize(stream Stream) error {
	// The interface has no such function, but an empty copy ends with a checked wait.
	if err := l.do("Memcpy", 0, 0, 0, onDevice, stream, true); err != nil {
		return fmt.Errorf("the device failed: %w", err)
	}
	return nil
}
