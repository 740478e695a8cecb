// Package cmd is gpuctl's command line, with one file for each command.
package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/modelrun"
	"gpuctl/cmd/internal/suggest"
	"gpuctl/gpu/cluster"
	"gpuctl/profiler/report"
)

// invocation is what a command gets from the process.
type invocation struct {
	args           []string
	stdin          io.Reader
	stdout, stderr io.Writer
	// started is set once the command line has been accepted.
	started bool
	// world is set under a launcher, where only process 0 is not quiet.
	world *cluster.World
	quiet bool
}

// Main runs gpuctl with the arguments that follow its name, and returns the exit code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if modelrun.IsWorker(args) {
		return modelrun.Work(stdin)
	}
	ctx, stop := untilSignal()
	defer stop()
	in := &invocation{args: args, stdin: stdin, stdout: stdout, stderr: stderr}
	root := newRoot(in)
	root.SetArgs(append([]string{}, args...))
	command, err := root.ExecuteContextC(ctx)
	if err != nil && !in.started {
		err = exit.Errorf(exit.Usage, "%s\nSee '%s --help'.", strings.TrimSpace(err.Error()), command.CommandPath())
	}
	if err != nil && !errors.Is(err, errAlreadyShown) {
		in.say("error: " + err.Error())
	}
	return in.leave(err)
}

// say writes to stderr. There is nowhere to report a failure of that.
func (in *invocation) say(text string) {
	if in.quiet {
		return
	}
	for line := range strings.SplitSeq(text, "\n") {
		_, _ = fmt.Fprintln(in.stderr, report.Printable(strings.ReplaceAll(line, "\t", "  ")))
	}
}

// untilSignal ends at the first SIGINT or SIGTERM. A second one kills the process.
func untilSignal() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		select {
		case s := <-signals:
			cancel(exit.Interrupted(s.(syscall.Signal)))
		case <-ctx.Done():
		}
		signal.Stop(signals)
	}()
	return ctx, func() { cancel(nil) }
}

func newRoot(in *invocation) *cobra.Command {
	root := &cobra.Command{
		Use:   "gpuctl",
		Short: "Run, prove and time GPU programs",
		Long: `gpuctl runs, proves and times MSCCL++ collective plans, benchmarks compiled models and
compute shaders, and traces the memory and the NCCL calls of unchanged programs.

A flag that is not given comes from a variable such as GPUCTL_BACKEND, or else
from the config file.

Exit codes: 0 passed, 1 the tool or machine failed, 2 bad usage or input file,
3 faulty plan, 4 wrong data, 5 hang, 6 limit missed, 7 inconclusive.`,
		Example:       "  gpuctl run-plan allreduce --sizes 1K,1M",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			err := applySettings(command)
			in.started = err == nil
			return err
		},
	}
	root.PersistentFlags().String(configFlag, "", "config `file` (default gpuctl/config.yaml in the user's config folder)")
	root.SetIn(in.stdin)
	root.SetOut(in.stdout)
	root.SetErr(in.stderr)
	root.SetFlagErrorFunc(suggestFlag)
	root.AddCommand(
		newRunPlan(in), newVerifyPlan(in), newCompilePlan(in), newGenPlan(in), newTunePlans(in),
		newBenchModel(in), newRunKernel(in), newTraceMem(in), newTraceComm(in),
		group("get", "List things", newGetPlans(in), newGetDevices(in)),
		group("describe", "Show one thing in detail", newDescribePlan(in), newDescribeDevice(in), newDescribeModel(in)),
		newTop(in), newDoctor(in), newCompare(in), newShow(in), newVersion(in),
	)
	return root
}

// group makes a verb such as get, whose subcommands are its nouns.
func group(verb, short string, nouns ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: verb, Short: short}
	command.AddCommand(nouns...)
	command.RunE = func(_ *cobra.Command, args []string) error {
		var names []string
		for _, noun := range nouns {
			names = append(names, noun.Name())
		}
		if len(args) == 0 {
			return exit.Errorf(exit.Usage, "say what to %s: %s", verb, strings.Join(names, ", "))
		}
		return exit.Errorf(exit.Usage, "cannot %s %q, only %s%s", verb, args[0], strings.Join(names, ", "), suggest.Among(args[0], names))
	}
	return command
}

func suggestFlag(command *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var names []string
	command.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
	return fmt.Errorf("%w%s", err, suggest.Among("--"+unknown.GetSpecifiedName(), names))
}
