package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/pending"
	"gpuctl/gpu/devices"
	"gpuctl/profiler/memtrace"
	"gpuctl/profiler/report"
)

type traceMemOptions struct {
	reporter                 reporter
	program                  []string
	folder, from, apiFolder  string
	pprofPath, timelinePath  string
	maxPeakText, nvmlLibrary string
	maxPeak                  int64
	failOnLeak               bool
}

func newTraceMem(in *invocation) *cobra.Command {
	o := &traceMemOptions{}
	command := &cobra.Command{
		Use:   "trace-mem [flags] -- PROGRAM...",
		Short: "Show who holds a program's GPU memory, and which line leaks it",
		Long: `Run a program unchanged, and record what it allocates through the CUDA driver, PyTorch
and Vulkan. The report has the peak by owner and line, leaks, and why memory ran out.

  gpuctl trace-mem -- python train.py
  gpuctl trace-mem --trace saved --fail-on-leak --max-peak 20G -- python train.py
  gpuctl trace-mem --from saved --report memory.html --pprof memory.pb.gz

Tensors lie inside the driver's blocks, so rows must not be added up. If the program
fails, its exit code is gpuctl's. A run in which nothing was seen exits 7.`,
		Example: "  gpuctl trace-mem --write-api .",
		RunE: func(command *cobra.Command, args []string) error {
			if err := o.complete(command, args); err != nil {
				return err
			}
			if o.apiFolder != "" {
				return o.writeAPI()
			}
			return o.run(command.Context())
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.folder, "trace", "", "keep the trace in a `folder`")
	flags.StringVar(&o.from, "from", "", "run nothing, and analyse the saved trace at a `path`")
	flags.StringVar(&o.maxPeakText, "max-peak", "", "exit 6 if a process's peak on a GPU is above a `size`, such as 20G")
	flags.BoolVar(&o.failOnLeak, "fail-on-leak", false, "exit 6 if there is a leak")
	flags.StringVar(&o.pprofPath, "pprof", "", "write a profile for go tool pprof to a `file`")
	flags.StringVar(&o.timelinePath, "timeline", "", "write a timeline for Perfetto to a JSON `file`")
	flags.StringVar(&o.apiFolder, "write-api", "", "run nothing, and write gpuctl.py and gpuctl.h, which mark steps and owners, to a `folder`")
	flags.StringVar(&o.nvmlLibrary, "nvml-library", "", "`path` of libnvidia-ml, if it is not on the library path")
	o.reporter.addFlags(command, in)
	return command
}

func (o *traceMemOptions) complete(command *cobra.Command, args []string) (err error) {
	o.program = args
	switch tasks := slices.DeleteFunc([]bool{len(args) > 0, o.from != "", o.apiFolder != ""}, func(asked bool) bool { return !asked }); {
	case len(tasks) == 0:
		return exit.Errorf(exit.Usage, "trace-mem needs a program, as in: gpuctl trace-mem -- python train.py")
	case len(tasks) > 1:
		return exit.Errorf(exit.Usage, "give only one of a program, --from and --write-api")
	case len(args) == 0 && command.Flags().Changed("trace"):
		return exit.Errorf(exit.Usage, "--trace keeps the trace of a program, and none is given")
	}
	if o.maxPeakText != "" {
		if o.maxPeak, err = report.ParseSize(o.maxPeakText); err != nil {
			return exit.Errorf(exit.Usage, "--max-peak: %w", err)
		}
	}
	return o.reporter.complete()
}

func (o *traceMemOptions) writeAPI() error {
	paths, err := memtrace.WriteAPI(o.apiFolder)
	if err != nil {
		return exit.With(exit.Usage, err)
	}
	for _, path := range paths {
		o.reporter.Notice("wrote " + path)
	}
	return nil
}

func (o *traceMemOptions) run(ctx context.Context) error {
	var files pending.Files
	defer files.Discard()
	exports := memtrace.Exports{Pprof: files.Create(o.pprofPath), Timeline: files.Create(o.timelinePath)}
	if err := files.Err(); err != nil {
		return exit.With(exit.Usage, err)
	}
	// Live blocks fill the heap and hold no pointers, so collecting often is cheap and halves the footprint.
	defer debug.SetGCPercent(debug.SetGCPercent(25))
	analysis, status, err := o.analyze(ctx, exports)
	var rows report.MemoryTraces
	if analysis != nil {
		rows = analysis.Results
		o.judge(analysis)
		if err == nil && len(rows) > 0 {
			err = files.Commit()
		}
	}
	if status == 0 {
		return o.reporter.finish(rows, err)
	}
	failure := fmt.Errorf("%s ended with status %d", o.program[0], status)
	return exit.With(exit.Code(status), o.reporter.finish(rows, errors.Join(failure, err)))
}

// analyze also returns the program's exit status.
func (o *traceMemOptions) analyze(ctx context.Context, exports memtrace.Exports) (*memtrace.Analysis, int, error) {
	if o.from != "" {
		var analysis *memtrace.Analysis
		trace, err := memtrace.Load(ctx, o.from)
		if err == nil {
			analysis, err = trace.Analyze(ctx, exports)
		}
		if analysis == nil && ctx.Err() == nil {
			err = exit.With(exit.Usage, err)
		}
		return analysis, 0, err
	}
	if o.folder == "" {
		var err error
		if o.folder, err = os.MkdirTemp("", "gpuctl-trace-"); err != nil {
			return nil, 0, err
		}
		defer func() { _ = os.RemoveAll(o.folder) }()
	} else if err := os.MkdirAll(o.folder, 0o777); err != nil {
		return nil, 0, exit.Errorf(exit.Usage, "--trace needs a folder: %w", err)
	}
	trace, status, err := o.record()
	if err != nil {
		return nil, status, err
	}
	// A signal was meant for the program, and what it did until then is still reported.
	analysis, err := trace.Analyze(context.WithoutCancel(ctx), exports)
	return analysis, status, err
}

func (o *traceMemOptions) record() (*memtrace.Trace, int, error) {
	program := memtrace.Program{Args: o.program, Stdin: o.reporter.stdin, Stdout: o.reporter.stderr, Stderr: o.reporter.stderr}
	if o.reporter.output == "table" || o.reporter.output == "wide" {
		program.Stdout = o.reporter.stdout
	}
	// Without NVML, the report says that its figure is absent.
	if list, done, err := devices.OpenUsers(devices.Options{NVMLLibrary: o.nvmlLibrary}); err == nil {
		defer done()
		program.GPUProcesses = list
	}
	trace, status, err := memtrace.Record(program, o.folder)
	if errors.Is(err, memtrace.ErrCannotRun) {
		err = exit.With(exit.Usage, err)
	}
	return trace, status, err
}

// judge shows the findings, and applies the limits.
func (o *traceMemOptions) judge(a *memtrace.Analysis) {
	for _, finding := range a.Findings {
		o.reporter.Found(exit.Passed, finding)
	}
	fail := func(code exit.Code, kind, format string, args ...any) {
		o.reporter.Found(code, report.Finding{Kind: kind, Severity: "error", Message: fmt.Sprintf(format, args...)})
	}
	if len(a.Results) == 0 {
		fail(exit.Inconclusive, "nothing-traced", "no allocation through the CUDA driver, PyTorch or Vulkan was seen")
		return
	}
	usesGPU := slices.ContainsFunc(a.Results, report.MemoryTrace.OnGPU)
	for _, row := range a.Results {
		if o.maxPeak > 0 && row.OnGPU() == usesGPU && row.PeakBytes > o.maxPeak {
			fail(exit.LimitMissed, "max-peak", "%s: the peak of %d bytes is above the limit of %d", row.Name(), row.PeakBytes, o.maxPeak)
		}
		if o.failOnLeak && len(row.Leaks) > 0 {
			fail(exit.LimitMissed, "leak", "%s leaks, most of all at %s", row.Name(), row.Leaks[0].Site)
		}
	}
	if o.reporter.code != exit.Passed {
		return
	}
	if o.maxPeak > 0 && a.Incomplete {
		fail(exit.Inconclusive, "inconclusive", "--max-peak cannot be checked: events are missing from the trace")
	}
	if o.failOnLeak && a.LeaksUnknown != "" {
		fail(exit.Inconclusive, "inconclusive", "--fail-on-leak cannot be checked: %s", a.LeaksUnknown)
	}
}
