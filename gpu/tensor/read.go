package tensor

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// mostHeaderBytes holds the names and shapes of about 100,000 tensors.
const mostHeaderBytes = 16 << 20

// ReadFile reads a .npy or .safetensors file, which it tells apart by content. A .npy file
// holds one tensor with no name. Those of a .safetensors file come sorted by name.
func ReadFile(path string) ([]Tensor, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	// A file of another kind may be larger than memory, so its start is judged first.
	start, err := io.ReadAll(io.LimitReader(file, 64))
	if err != nil {
		return nil, err
	}
	parse, err := parserFor(start)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	tensors, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tensors, nil
}

func parserFor(start []byte) (func([]byte) ([]Tensor, error), error) {
	switch {
	case bytes.HasPrefix(start, []byte(npyMagic)):
		return func(data []byte) ([]Tensor, error) {
			t, err := parseNPY(bytes.TrimPrefix(data, []byte(npyMagic)))
			return []Tensor{t}, err
		}, nil
	case len(start) > 8 && start[8] == '{' && binary.LittleEndian.Uint64(start) <= math.MaxUint32:
		return parseSafetensors, nil
	case bytes.HasPrefix(start, []byte("PK")):
		return nil, errors.New("this is a zip file, such as .npz or .pt; save the tensors with numpy.save or safetensors")
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return nil, errors.New("this is a Git LFS pointer; run git lfs pull")
	case bytes.Contains(bytes.ReplaceAll(start, []byte{0}, nil), []byte("NUMPY")):
		return nil, errors.New("this .npy file was saved or redirected as text, which destroys it; copy it as a binary file")
	case len(start) <= 8:
		return nil, fmt.Errorf("the file is truncated: it has %d bytes", len(start))
	}
	return nil, errors.New("this is neither a .npy nor a .safetensors file")
}

// cutHeader splits off a header that follows its own length, a little-endian number of some bytes.
func cutHeader(data []byte, width int) (header, rest []byte, err error) {
	var word [8]byte
	rest = data[copy(word[:width], data):]
	length := binary.LittleEndian.Uint64(word[:])
	if length > mostHeaderBytes {
		return nil, nil, fmt.Errorf("the header claims %d bytes, and the limit is %d MiB", length, mostHeaderBytes>>20)
	}
	if len(data) < width || length > uint64(len(rest)) {
		return nil, nil, errors.New("the file is truncated within its header")
	}
	return rest[:length], rest[length:], nil
}

func parseNPY(data []byte) (t Tensor, err error) {
	if len(data) < 2 {
		return t, errors.New("the file is truncated within its header")
	}
	width := map[byte]int{1: 2, 2: 4, 3: 4}[data[0]]
	if width == 0 {
		return t, fmt.Errorf("the .npy version is %d.%d, and 1 to 3 can be read", data[0], data[1])
	}
	header, data, err := cutHeader(data[2:], width)
	if err != nil {
		return t, err
	}
	field := func(key, value string) []string {
		return regexp.MustCompile(`['"]` + key + `['"]\s*:\s*` + value).FindStringSubmatch(string(header))
	}
	descr, order, sizes := field("descr", `['"]([<>|=]?)([^'"]*)['"]`), field("fortran_order", `(True|False)`), field("shape", `\(([^)]*)\)`)
	if descr == nil || order == nil || sizes == nil {
		return t, fmt.Errorf("the header %.200q does not describe a plain array of numbers", bytes.TrimSpace(header))
	}
	t = Tensor{Shape: Shape{}, Data: data}
	for d, code := range npyCodes() {
		if code == descr[2] {
			t.DType = d
		}
	}
	if t.DType == "" {
		return t, fmt.Errorf("the NumPy type %q cannot be read; booleans, integers and floats can", descr[1]+descr[2])
	}
	// Python 2 wrote an L after a long.
	for _, part := range strings.Fields(strings.NewReplacer(",", " ", "L", " ").Replace(sizes[1])) {
		size, err := strconv.ParseInt(part, 10, 64)
		if err != nil {
			return t, fmt.Errorf("the shape (%.200s) is not a list of sizes", sizes[1])
		}
		t.Shape = append(t.Shape, size)
	}
	if err := t.Validate(); err != nil {
		return t, err
	}
	if descr[1] == ">" {
		for element := range slices.Chunk(t.Data, t.DType.Size()) {
			slices.Reverse(element)
		}
	}
	if order[1] == "False" {
		return t, nil
	}
	reversed := slices.Clone(t.Shape)
	slices.Reverse(reversed)
	strides := reversed.Strides()
	slices.Reverse(strides)
	return FromStrides(t.DType, t.Shape, strides, t.Data)
}

type safetensorsEntry struct {
	DType   string  `json:"dtype"`
	Shape   Shape   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

func parseSafetensors(data []byte) ([]Tensor, error) {
	header, data, err := cutHeader(data, 8)
	if err != nil {
		return nil, err
	}
	var entries map[string]jsontext.Value
	// This decoder refuses a name that is used twice.
	if err := json.Unmarshal(header, &entries); err != nil {
		return nil, fmt.Errorf("the safetensors header: %w", err)
	}
	delete(entries, "__metadata__")
	var tensors []Tensor
	var spans [][]int64
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		var entry safetensorsEntry
		t, err := Tensor{}, json.Unmarshal(entries[name], &entry)
		if err == nil {
			t, err = entry.tensor(name, data)
		}
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		tensors, spans = append(tensors, t), append(spans, entry.Offsets)
	}
	// The format leaves no gaps.
	slices.SortFunc(spans, func(a, b []int64) int { return cmp.Or(cmp.Compare(a[0], b[0]), cmp.Compare(a[1], b[1])) })
	var end int64
	for _, span := range append(spans, []int64{int64(len(data)), 0}) {
		if span[0] != end {
			return nil, fmt.Errorf("the tensors overlap or leave a gap at byte %d of the data", end)
		}
		end = span[1]
	}
	return tensors, nil
}

func (e safetensorsEntry) tensor(name string, data []byte) (Tensor, error) {
	d := map[string]DType{
		"BOOL": Bool, "I8": Int8, "U8": Uint8, "I16": Int16, "U16": Uint16, "I32": Int32, "U32": Uint32,
		"I64": Int64, "U64": Uint64, "F16": Float16, "BF16": BFloat16, "F32": Float32, "F64": Float64,
	}[e.DType]
	switch {
	case d == "":
		return Tensor{}, fmt.Errorf("the type %q cannot be read", e.DType)
	case e.Shape == nil || len(e.Offsets) != 2 || e.Offsets[0] < 0 || e.Offsets[0] > e.Offsets[1]:
		return Tensor{}, errors.New("its shape or data_offsets is missing or malformed")
	case e.Offsets[1] > int64(len(data)):
		return Tensor{}, fmt.Errorf("the file is truncated: the tensor ends at byte %d of %d", e.Offsets[1], len(data))
	}
	t := Tensor{name, d, e.Shape, data[e.Offsets[0]:e.Offsets[1]:e.Offsets[1]]}
	return t, t.Validate()
}
