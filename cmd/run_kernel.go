package cmd

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/kerneljob"
	"gpuctl/gpu/compute"
	"gpuctl/profiler/report"
)

const mostKernelPasses = 1_000_000

type runKernelOptions struct {
	reporter reporter
	kerneljob.Options
}

func newRunKernel(in *invocation) *cobra.Command {
	o := &runKernelOptions{}
	command := &cobra.Command{
		Use:   "run-kernel JOB",
		Short: "Check and time compute shaders, on any GPU with Vulkan",
		Long: `Run the shaders of a job once to check their results, and then time each step on
the device's own clock. JOB is a YAML file, or - for standard input:

  apiVersion: gpuctl/v1
  kind: KernelJob
  tensors:
    a: {dtype: float32, data: [1, 2, 3]}   # or file: a.npy
    b: {dtype: float32, count: 3, fill: 10} # or series, random
  steps:                                    # also copy, multiply, repeat
    - dispatch: {shader: saxpy.comp, tensors: [a, b], groups: [3], spec: {0: 2.0}, push: [1.0]}
  expect:
    b: {data: [13, 15, 17], tolerance: 1.0e-6}

A shader is SPIR-V, or GLSL if glslc or glslangValidator is installed. A constant or
a count written as {sweep: [8, 16, 32]} runs with each value, and the fastest is named.`,
		Example: `  gpuctl run-kernel configs/kernels/saxpy.yaml
  gpuctl run-kernel configs/kernels/matmul.yaml -n 10 --report matmul.html
  gpuctl run-kernel configs/kernels/logistic.yaml -n 3 --save trained -o yaml`,
		Args:              needs("a job, such as configs/kernels/saxpy.yaml", 1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE: func(command *cobra.Command, args []string) error {
			if err := o.reporter.complete(); err != nil {
				return err
			}
			if err := o.validate(); err != nil {
				return err
			}
			return o.reporter.finish(o.run(command.Context(), args[0]))
		},
	}
	flags := command.Flags()
	flags.StringVar(&o.Device, "device", "", "the Vulkan `device`: its index in 'gpuctl get devices', its UUID or a part of its name (default a GPU if there is one)")
	flags.IntVarP(&o.Iterations, "iters", "n", 20, "timed `passes` of the job")
	flags.IntVarP(&o.Warmup, "warmup", "w", 3, "untimed `passes` before them")
	flags.DurationVar(&o.Timeout, "timeout", time.Minute, "give up on a pass after this `duration`")
	flags.StringVar(&o.SaveDir, "save", "", "write each tensor of the checked pass to a `folder`, as .npy files")
	flags.BoolVar(&o.NoBoundsChecks, "no-bounds-checks", false, "do not confine shaders to their tensors, which can be faster and can crash")
	// This fails only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc("device", completeVulkanDevices)
	o.reporter.addFlags(command, in)
	o.reporter.addBenchmarkFlags(command, "'p99<=2ms'")
	return command
}

func (o *runKernelOptions) validate() error {
	switch {
	case o.Iterations < 1 || o.Iterations > mostKernelPasses || o.Warmup < 0 || o.Warmup > mostKernelPasses:
		return exit.Errorf(exit.Usage, "--iters must be 1 to %d, and --warmup 0 to %[1]d", mostKernelPasses)
	case o.Timeout <= 0:
		return exit.Errorf(exit.Usage, "--timeout must be more than 0")
	}
	return nil
}

func (o *runKernelOptions) run(ctx context.Context, path string) (report.KernelRuns, error) {
	job, err := kerneljob.Load(path, o.reporter.stdin)
	if err != nil {
		return nil, err
	}
	return job.Run(ctx, o.Options, &o.reporter)
}

// OpenedVulkan records the device, and warns of one that is not a GPU.
func (r *reporter) OpenedVulkan(d compute.Device) {
	r.environment.Driver = d.Driver
	r.environment.Devices = []report.Device{{Ordinal: d.Index, Name: d.Name, Arch: "Vulkan " + d.Vulkan, UUID: d.UUID, MemoryBytes: d.MemoryBytes}}
	if d.Software() {
		r.Found(exit.Passed, report.Finding{Kind: "software-device", Severity: "warning", Message: d.Name + " runs on the CPU, so its times say nothing about a GPU"})
		// Mesa 22 does this, and Mesa 26 does not.
		if regexp.MustCompile(`^llvmpipe Mesa 2[0-5]\.`).MatchString(d.Driver) {
			r.Found(exit.Passed, report.Finding{Kind: "loop-limit", Severity: "warning", Message: "this release of lavapipe may silently end a shader's loops after 65,535 turns"})
		}
		return
	}
	r.Notice(fmt.Sprintf("running on %s (%s, Vulkan %s)", d.Name, d.Driver, d.Vulkan))
	r.watchGPUs()
}

func completeVulkanDevices(*cobra.Command, []string, string) (offers []string, _ cobra.ShellCompDirective) {
	// Without a driver there is nothing to offer.
	devices, _ := compute.Devices()
	for _, d := range devices {
		offers = append(offers, cobra.CompletionWithDesc(fmt.Sprint(d.Index), report.Printable(d.Name)))
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}
