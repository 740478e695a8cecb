package cmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/compare"
	"gpuctl/cmd/internal/exit"
	"gpuctl/gpu/cluster"
	"gpuctl/plans"
	"gpuctl/profiler/report"
)

// repetitionVariable marks a process that --repeat started. It prints JSON, and leaves the rest to its parent.
const repetitionVariable = "GPUCTL_IS_REPETITION"

const mostRepeats = 1000

// addBenchmarkFlags gives a command --require and --repeat. Call it after setting RunE. Its
// results need a Run field and measurements, which may have the named figures.
func (r *reporter) addBenchmarkFlags(command *cobra.Command, example string, figures ...string) {
	var requirements []string
	var repeats int
	command.Flags().StringSliceVar(&requirements, "require", nil, "exit 6 unless every matching row meets the `limits`, such as "+example)
	command.Flags().IntVar(&repeats, "repeat", 1, "run in so many fresh `processes`, for compare")
	once := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if os.Getenv(repetitionVariable) != "" {
			r.output, r.path = "json", ""
			return once(command, args)
		}
		for _, text := range requirements {
			requirement, err := compare.ParseRequirement(text, figures)
			if err != nil {
				return exit.With(exit.Usage, err)
			}
			r.requirements = append(r.requirements, requirement)
		}
		switch {
		case repeats < 1 || repeats > mostRepeats:
			return exit.Errorf(exit.Usage, "--repeat must be 1 to %d", mostRepeats)
		case repeats == 1:
			return once(command, args)
		case cluster.Launched():
			return exit.Errorf(exit.Usage, "--repeat cannot start fresh processes within a launcher's job; launch several times, each with its own --report")
		}
		if err := r.complete(); err != nil {
			return err
		}
		return r.repeat(command.Context(), repeats, slices.Contains(args, "-"))
	}
}

// repeat runs the command line again and again, until a run does not pass.
func (r *reporter) repeat(ctx context.Context, repeats int, readsStdin bool) (err error) {
	var input []byte
	if readsStdin {
		if input, err = io.ReadAll(io.LimitReader(r.stdin, plans.MaxFileBytes+1)); err != nil {
			return err
		}
	}
	var runs []*report.Report
	said := map[string]bool{}
	for i := 0; i < repeats && err == nil; i++ {
		r.Progress("runs", i, repeats)
		var stdout, stderr bytes.Buffer
		err = runAgain(ctx, r.args, bytes.NewReader(input), &stdout, &stderr)
		if text := strings.TrimSpace(stderr.String()); text != "" && !said[text] {
			said[text] = true
			r.clearProgress()
			r.say(text)
		}
		if run, unreadable := report.Parse(stdout.Bytes()); unreadable == nil {
			runs = append(runs, run)
		} else if err == nil {
			err = fmt.Errorf("the report of run %d: %w", i+1, unreadable)
		}
	}
	if runs == nil {
		return err
	}
	if errors.Is(err, errAlreadyShown) {
		r.code, err = exit.Of(err), nil
	}
	joined := report.Join(runs)
	r.environment, r.findings = joined.Environment, joined.Findings
	return r.finish(joined.Results, err)
}

func runAgain(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.CommandContext(ctx, self, args...)
	child.Env, child.Stdin, child.Stdout, child.Stderr = append(os.Environ(), repetitionVariable+"=1"), stdin, stdout, stderr
	// In a group of its own it gets Ctrl-C once, from us, and so still reports.
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	err = child.Run()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && failed.Exited() {
		return exit.With(exit.Code(failed.ExitCode()), errAlreadyShown)
	}
	return err
}

// checkRequirements adds a finding for each limit that is missed.
func (r *reporter) checkRequirements(results report.Results) {
	rows, _ := report.New(r.environment, results, nil).Measurements()
	for _, requirement := range r.requirements {
		for _, finding := range requirement.Check(rows) {
			r.Found(exit.LimitMissed, finding)
		}
	}
}
