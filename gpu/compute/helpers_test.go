package compute

import (
	"errors"
	"math"
	"os"
	"strings"
	"testing"

	"gpuctl/gpu"
	"gpuctl/gpu/gputest"
)

// open uses lavapipe, or the GPU where one is declared.
func open(t testing.TB, options ...Options) *Manager {
	t.Helper()
	o, hardware := append(options, Options{})[0], os.Getenv("GPUCTL_TEST_GPU") != ""
	if !hardware {
		gputest.Lavapipe(t)
		o.Device = "llvmpipe"
	}
	m := must(NewManager(o))
	if hardware && m.Device().Software() {
		t.Fatal("a GPU is declared, and Vulkan has only", m.Device().Name)
	}
	t.Cleanup(func() { ok(t, m.Close()) })
	return m
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t testing.TB, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want %q with %q", err, kind, words)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// glsl compiles a shader in which i is the thread's index.
func glsl(t testing.TB, declarations, body string) []byte {
	t.Helper()
	code, err := Compile(t.Context(), GLSL{Sources: []Source{{
		Text: "#version 450\n" + declarations + "\nvoid main() { uint i = gl_GlobalInvocationID.x; " + body + " }",
	}}})
	if errors.Is(err, gpu.ErrNotSupported) {
		t.Skip("missing tool: glslc")
	}
	ok(t, err)
	return code
}

// buffers declares arrays such as "float a" at successive bindings.
func buffers(arrays ...string) (text string) {
	for i, array := range arrays {
		n := string(rune('0' + i))
		text += "layout(binding = " + n + ") buffer B" + n + " { " + array + "[]; };\n"
	}
	return text
}

func on[T any](m *Manager, data ...T) *Tensor[T] { return must(NewTensor(m, data, DeviceMemory)) }

func record(t testing.TB, m *Manager, ops ...Op) *Sequence {
	t.Helper()
	s := must(m.NewSequence(SequenceOptions{Timestamps: true}))
	ok(t, s.Record(ops...))
	return s
}

func eval(t testing.TB, m *Manager, ops ...Op) {
	t.Helper()
	ok(t, record(t, m, ops...).Eval(t.Context()))
}

// run uploads an algorithm's tensors, dispatches it once for each set of push values, and downloads them.
func run(t testing.TB, m *Manager, options AlgorithmOptions, pushes ...[]any) {
	t.Helper()
	a := must(m.NewAlgorithm(options))
	ops := []Op{SyncToDevice(options.Tensors...)}
	if pushes == nil {
		pushes = [][]any{nil}
	}
	for _, push := range pushes {
		ops = append(ops, Dispatch(a, push...))
	}
	eval(t, m, append(ops, SyncToHost(options.Tensors...))...)
}

func holds[T comparable](t testing.TB, tensor *Tensor[T], want ...T) {
	t.Helper()
	if tensor.Len() != len(want) {
		t.Fatalf("got %d elements, want %d", tensor.Len(), len(want))
	}
	for i, got := range tensor.Data() {
		if got != want[i] {
			t.Fatalf("element %d is %v, want %v", i, got, want[i])
		}
	}
}

func near[T float32 | float64](t testing.TB, tensor *Tensor[T], tolerance float64, want ...T) {
	t.Helper()
	for i := range want {
		if got := tensor.Data()[i]; !(math.Abs(float64(got-want[i])) <= tolerance) {
			t.Errorf("element %d is %v, want %v", i, got, want[i])
		}
	}
}
