package aoti

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"gpuctl/gpu/internal/native"
	"gpuctl/gpu/tensor"
)

// Input is what a model's own checks ask of an input. No function tells, and the checks are off by default.
type Input struct {
	// DType is empty if nothing is known.
	DType tensor.DType
	Dims  []Dim
}

// Dim is a dimension.
type Dim struct {
	// Max is math.MaxInt64 if there is no limit.
	Min, Max int64
	// Size is a C++ expression of symbols, such as 2L*s3, where the source gives one.
	Size string
	// Stride is -1 if it depends on a dynamic size.
	Stride int64
}

const (
	checkVariable = "AOTI_RUNTIME_CHECK_INPUTS"
	checkStart    = "input_handles["
	wrongType     = "unmatched dtype"
	wrongSize     = "unmatched dim value"
	tooSmall      = "dim value is too small"
	tooLarge      = "dim value is too large"
	wrongStride   = "unmatched stride value"
	// A check's message reads alike in the source and when it is printed. In the binary, it ends before the expected value.
	checkPattern = `input_handles\[(\d{1,4})\]: (` + wrongType + `|` + wrongSize + `|` + tooSmall + `|` + tooLarge + `|` + wrongStride + `)` +
		`(?: at (\d\d?))?, (?:[\s"<]*expected(?:[^\n]*?\(at::k(\w+)|[^\d\n]*(\d+)))?`
)

type check struct {
	input, dim int
	kind       string
	typeName   string
	value      int64
}

func checksIn(text string) (checks []check) {
	for _, m := range regexp.MustCompile(checkPattern).FindAllStringSubmatch(text, -1) {
		k := check{kind: m[2], typeName: m[4]}
		k.input, _ = strconv.Atoi(m[1])
		k.dim, _ = strconv.Atoi(m[3])
		k.value, _ = strconv.ParseInt(m[5], 10, 64)
		checks = append(checks, k)
	}
	return checks
}

func (in *Input) learn(k check) {
	if k.kind == wrongType {
		t, _ := findType(func(t scalarType) bool { return t.name == k.typeName })
		in.DType = cmp.Or(t.dtype, tensor.DType(k.typeName))
		return
	}
	in.reach(k.dim)
	switch d := &in.Dims[k.dim]; k.kind {
	case wrongSize:
		d.Min, d.Max = k.value, k.value
	case tooSmall:
		d.Min = k.value
	case tooLarge:
		d.Max = k.value
	case wrongStride:
		d.Stride = k.value
	}
}

func (in *Input) reach(dim int) {
	for len(in.Dims) <= dim {
		in.Dims = append(in.Dims, Dim{Max: math.MaxInt64, Stride: -1})
	}
}

// InputsIn reads the checks of count inputs from a model's generated source.
func InputsIn(source string, count int) []Input {
	inputs := make([]Input, count)
	for _, k := range checksIn(source) {
		if k.input < count {
			inputs[k.input].learn(k)
		}
	}
	named := map[string]*Input{}
	for _, m := range regexp.MustCompile(`inputs_info_\[(\d+)\]\.name = "(\w+)"`).FindAllStringSubmatch(source, -1) {
		if i, _ := strconv.Atoi(m[1]); i < count {
			named[m[2]] = &inputs[i]
		}
	}
	for _, m := range regexp.MustCompile(`assert_size_stride\((\w+), \{([^}]*)\}`).FindAllStringSubmatch(source, -1) {
		if in, sizes := named[m[1]], strings.Split(strings.TrimSuffix(m[2], ", "), ", "); in != nil && len(sizes) == len(in.Dims) {
			for d := range in.Dims {
				in.Dims[d].Size = sizes[d]
			}
		}
	}
	return inputs
}

// checksInBinary returns a model's checks in the order that it makes them, without their values.
func checksInBinary(path string) ([]check, error) {
	object, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }()
	section := object.Section(".rodata")
	if section == nil {
		return nil, nil
	}
	data, err := section.Data()
	var messages strings.Builder
	for _, part := range bytes.Split(data, []byte(checkStart))[1:] {
		message, _, _ := bytes.Cut(part, []byte{0})
		messages.WriteString(checkStart + string(message) + "\n")
	}
	checks := checksIn(messages.String())
	order := func(k check) []int {
		stage := map[string]int{wrongType: 0, wrongSize: 1, tooSmall: 1, tooLarge: 1, wrongStride: 2}[k.kind]
		return []int{k.input, stage, k.dim, int(native.Word(k.kind == tooLarge))}
	}
	slices.SortFunc(checks, func(a, b check) int { return slices.Compare(order(a), order(b)) })
	return checks, err
}

// environment guards the variable that turns checks on.
var environment sync.Mutex

// ProbeInputs learns the inputs of a model that came without source, by failing each of its checks in turn.
// A library reads the switch for its checks only once, so this loads a copy, which it writes into a folder.
func (c *Container) ProbeInputs(folder, kernels string, prepare func(*Container) error) (inputs []Input, err error) {
	inputs = make([]Input, len(c.Inputs))
	checks, err := checksInBinary(c.file.Path)
	if err != nil || len(checks) == 0 || checks[len(checks)-1].input >= len(inputs) {
		return inputs, err
	}
	path, err := c.file.Copy(folder)
	if err != nil {
		return nil, err
	}
	environment.Lock()
	defer environment.Unlock()
	if old, set := os.LookupEnv(checkVariable); set {
		defer func() { err = errors.Join(err, os.Setenv(checkVariable, old)) }()
	} else {
		defer func() { err = errors.Join(err, os.Unsetenv(checkVariable)) }()
	}
	if err := os.Setenv(checkVariable, "1"); err != nil {
		return nil, err
	}
	checked, err := c.torch.NewContainer(c.file, path, kernels, 1)
	if err != nil {
		return nil, err
	}
	return inputs, errors.Join(checked.probe(inputs, checks, prepare), checked.Close(), os.Remove(path))
}

func (c *Container) probe(inputs []Input, checks []check, prepare func(*Container) error) (err error) {
	if err := prepare(c); err != nil {
		return err
	}
	// The tensors must point at memory of the device, though nothing reads it.
	anchor, err := c.torch.Upload(tensor.Tensor{DType: tensor.Uint8, Data: []byte{0}}, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.torch.Release(anchor)) }()
	var address uintptr
	if err := c.torch.function("get_data_ptr").Do(anchor, &address); err != nil {
		return err
	}
	for _, k := range checks {
		if k.kind != wrongType {
			inputs[k.input].reach(k.dim)
		}
	}
	for _, k := range checks {
		text, captureErr := native.CaptureStderr(func() { err = c.offer(inputs, k, address) })
		if err = cmp.Or(captureErr, err); err != nil {
			return err
		}
		// A check that cannot fail, such as for a size below 0, lets a later one speak.
		if told := checksIn(text); len(told) > 0 && told[0].input == k.input && told[0].dim == k.dim && told[0].kind == k.kind {
			inputs[k.input].learn(told[0])
		}
	}
	return nil
}

// offer makes a run that passes the checks that are known, and fails the target.
func (c *Container) offer(inputs []Input, target check, address uintptr) (err error) {
	const complex128, hugeSize, oddStride = 10, 1 << 36, 7
	handles := make([]Tensor, len(inputs))
	defer func() { err = errors.Join(err, c.torch.Release(handles...)) }()
	for i, in := range inputs {
		code, shape, strides := codeOf(in.DType), make(tensor.Shape, len(in.Dims)), make([]int64, len(in.Dims))
		if in.DType.Size() == 0 {
			code = complex128
		}
		for d, dim := range in.Dims {
			if shape[d], strides[d] = dim.Min, dim.Stride; dim.Stride < 0 {
				strides[d] = oddStride
			}
		}
		if i == target.input && target.kind == tooLarge {
			shape[target.dim] = hugeSize
		} else if i == target.input && target.kind == wrongStride {
			strides[target.dim] = hugeSize + oddStride
		}
		if handles[i], err = c.torch.borrow(address, code, shape, strides, c.torch.Device); err != nil {
			return err
		}
	}
	call, err := c.NewCall(handles, 0)
	if err != nil {
		return err
	}
	if call.Step.Call(call.Step.Words[0]) == 0 {
		err = fmt.Errorf("the model ignores %s", checkVariable)
	}
	return errors.Join(err, call.Close())
}
