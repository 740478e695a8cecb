package cmd

import (
	"path/filepath"
	"strings"
	"testing"

	"gpuctl/gpu/gputest"
	"gpuctl/profiler/report"
)

// BenchmarkModelAgainstPython races bench-model and aoti_load_package on a small MLP. Each figure is ours over Python's.
func BenchmarkModelAgainstPython(b *testing.B) {
	python, folder, gpuctl := gputest.Python(b), gputest.TorchModel(b, "mlp"), buildGPUCtl(b)
	model, input := filepath.Join(folder, "model.pt2"), filepath.Join(folder, "in0.npy")
	ours := func(calls string) []string {
		libtorch := filepath.Join(python, "../../lib")
		return []string{gpuctl, "bench-model", model, "--input", input, "--libtorch", libtorch, "-w0", "-n", calls, "-o", "jsonpath={.results[0].timeUs.p50}"}
	}
	theirs := func(calls string) []string { return []string{python, "testdata/python_rival.py", model, input, calls} }
	median := func(words []string) float64 { return parse(b, strings.TrimSpace(output(b, words...))) }
	figures := map[string][]float64{}
	for range benchRounds {
		// The peak of a process tree is that of its largest process, so one more gpuctl stands for the parent.
		_, parent := timed(b, gpuctl, "version")
		ourSeconds, child := timed(b, ours("1")...)
		theirSeconds, theirMemory := timed(b, theirs("1")...)
		ourCall, theirCall := median(ours("20000")), median(theirs("20000"))
		for name, value := range map[string]float64{
			"x-first-result": ourSeconds / theirSeconds, "x-memory": (parent + child) / theirMemory, "x-median-call": ourCall / theirCall,
			"first-result-s": ourSeconds, "peak-MiB": parent + child, "median-call-us": ourCall,
		} {
			figures[name] = append(figures[name], value)
		}
	}
	for name, values := range figures {
		b.ReportMetric(report.Summarize(values).P50, name)
	}
	b.ReportMetric(0, "ns/op")
}
