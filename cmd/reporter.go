package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"gpuctl/cmd/internal/compare"
	"gpuctl/cmd/internal/exit"
	"gpuctl/gpu/collective"
	"gpuctl/gpu/devices"
	"gpuctl/profiler/report"
)

// errAlreadyShown carries the exit code of findings that the user has seen.
var errAlreadyShown = errors.New("see the findings")

// reporter gathers a command's findings, and prints and saves its report.
type reporter struct {
	*invocation
	output, path string

	format      report.Format
	files       []*report.File
	environment report.Environment
	findings    []report.Finding
	code        exit.Code
	bar         *progressbar.ProgressBar

	requirements []compare.Requirement
	libraries    devices.Options
	stopWatching func() []report.Finding
}

func (r *reporter) addFlags(command *cobra.Command, in *invocation) {
	r.invocation = in
	command.Flags().StringVarP(&r.output, "output", "o", "table", "`format`: "+report.FormatNames)
	command.Flags().StringVar(&r.path, "report", "", "also save the report to a `file`: .yaml, .json, .csv, .md or .html")
	completeWith(command, "output", "table", "wide", "yaml", "json", "csv", "markdown", "jsonpath=")
}

func (r *reporter) complete() (err error) {
	if slices.Contains([]string{"sum", "prod", "min", "max", "avg"}, r.output) {
		return exit.Errorf(exit.Usage, "-o is the output format here, unlike in nccl-tests; a plan sets its own operator, in reduce_op")
	}
	if r.format, err = report.ParseFormat(r.output); err == nil && r.path != "" {
		r.files = make([]*report.File, 1)
		r.files[0], err = report.NewFile(r.path)
	}
	r.environment = report.Here(version(), append([]string{"gpuctl"}, r.args...))
	return exit.With(exit.Usage, err)
}

// Notice tells the user something that is not part of the report.
func (r *reporter) Notice(text string) {
	r.clearProgress()
	r.say(report.Printable(text))
}

// Found shows a finding at once, and keeps it for the report.
func (r *reporter) Found(code exit.Code, finding report.Finding) {
	r.clearProgress()
	r.say(finding.String())
	r.findings, r.code = append(r.findings, finding), exit.Graver(r.code, code)
}

// terminal returns nil unless a stream is a terminal that can move its cursor.
func terminal(stream io.Writer) *os.File {
	if file, isFile := stream.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return file
	}
	return nil
}

// Progress draws a bar on a terminal. It redraws only when called, so never during a timed call.
func (r *reporter) Progress(what string, done, total int) {
	file := terminal(r.stderr)
	if file == nil || r.quiet {
		return
	}
	if r.bar == nil || r.bar.GetMax() != total {
		r.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(file), progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(), progressbar.OptionSetPredictTime(false), progressbar.OptionUseANSICodes(true), progressbar.OptionShowDescriptionAtLineEnd())
	}
	name := []rune(report.Printable(what))
	r.bar.Describe(string(name[max(len(name)-38, 0):]))
	// A bar that cannot be drawn is no reason to stop.
	_ = r.bar.Set(done)
}

func (r *reporter) clearProgress() {
	if r.bar != nil {
		_ = r.bar.Clear()
	}
}

// Opened records the back end, and says which one auto took.
func (r *reporter) Opened(on collective.Description) {
	r.environment.CPU.Kernels, r.environment.Driver, r.environment.Against = on.Kernels, on.Driver, on.Peer
	for _, d := range on.Devices {
		r.environment.Devices = append(r.environment.Devices, report.Device(d))
	}
	if on.Backend == collective.CUDA {
		r.Notice(fmt.Sprintf("running on CUDA %s: %d x %s", on.Driver, len(on.Devices), on.Devices[0].Name))
		r.watchGPUs()
	} else if on.WhyHost != "" {
		r.Notice(fmt.Sprintf("running on the host CPU (%d threads, %s), since %s", on.Workers, on.Kernels, on.WhyHost))
	}
}

// watchGPUs samples the environment's devices until the report is finished.
func (r *reporter) watchGPUs() { r.stopWatching = devices.Watch(r.libraries, r.environment.Devices) }

// finish prints and saves the report, also after a failure, and returns the command's error.
func (r *reporter) finish(results report.Results, failure error) error {
	r.clearProgress()
	var watched []report.Finding
	if r.stopWatching != nil {
		watched = r.stopWatching()
	}
	watched, gatherErr := r.fromAllProcesses(watched)
	for _, finding := range watched {
		r.Found(exit.Passed, finding)
	}
	failure = errors.Join(failure, gatherErr)
	r.checkRequirements(results)
	if failure != nil && !errors.Is(failure, errAlreadyShown) {
		r.findings = append(r.findings, report.Finding{Kind: "failure", Severity: "error", Message: failure.Error()})
	}
	whole := report.New(r.environment, results, r.findings)
	var err error
	// Files come first, since a closed pipe ends the process.
	for _, file := range r.files {
		err = errors.Join(err, file.Save(whole))
	}
	code := exit.Graver(r.code, exit.Of(failure))
	// After a failure a template may find no results, which must not hide the failure's code.
	if printErr := r.format(whole, r.stdout); code == exit.Passed {
		err = errors.Join(err, printErr)
	}
	code = exit.Graver(code, exit.Of(err))
	if code == exit.Passed {
		return nil
	}
	return exit.With(code, cmp.Or(errors.Join(failure, err), errAlreadyShown))
}
