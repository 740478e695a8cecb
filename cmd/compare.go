package cmd

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/compare"
	"gpuctl/cmd/internal/exit"
	"gpuctl/profiler/report"
)

type compareOptions struct {
	reporter        reporter
	gate            compare.Options
	slowdown, junit string
}

func newCompare(in *invocation) *cobra.Command {
	o := &compareOptions{}
	command := &cobra.Command{
		Use:   "compare OLD NEW",
		Short: "Decide whether new runs are slower than old ones",
		Long: `Compare runs of a benchmark. OLD and NEW are each a file or a folder, of gpuctl
reports or of nccl-tests logs. Each file is a run, or several if made with --repeat.

A row is worse (exit 6) if it is beyond --max-slowdown and that is significant. It is
the same only if the runs exclude such a slowdown. Anything else is inconclusive
(exit 7). A missing row exits 6, and wrong data in NEW exits 4.`,
		Example: `  gpuctl run-plan allreduce/direct --sizes 1K,64K --repeat 8 --report old.json
  gpuctl run-plan allreduce/ring --sizes 1K,64K --repeat 8 --report new.json
  gpuctl compare old.json new.json --max-slowdown 10% --junit gate.xml -o markdown`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("compare needs the old runs and the new runs, and got %d arguments; put several files in a folder", len(args))
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if err := cmp.Or(o.reporter.complete(), o.complete()); err != nil {
				return err
			}
			rows, err := o.compare(args)
			return o.reporter.finish(rows, exit.With(exit.Usage, err))
		},
	}
	command.Flags().StringVar(&o.slowdown, "max-slowdown", "5%", "the `percentage` by which a row may be slower")
	command.Flags().BoolVar(&o.gate.ThresholdOnly, "threshold-only", false, "judge by the medians alone, however few or noisy the runs")
	command.Flags().StringVar(&o.junit, "junit", "", "also save the verdicts to a JUnit XML `file`")
	o.reporter.addFlags(command, in)
	return command
}

func (o *compareOptions) complete() error {
	number, isPercentage := strings.CutSuffix(strings.TrimSpace(o.slowdown), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := percent >= 0 && percent <= 1e6; err != nil || !isPercentage || !inRange {
		return exit.Errorf(exit.Usage, "--max-slowdown must be a percentage such as 5%%, not %q", o.slowdown)
	}
	if o.gate.MaxSlowdown = percent / 100; o.junit == "" {
		return nil
	}
	file, err := report.NewJUnitFile(o.junit)
	o.reporter.files = append(o.reporter.files, file)
	return exit.With(exit.Usage, err)
}

func (o *compareOptions) compare(paths []string) (report.Comparisons, error) {
	var sides [2][]compare.Run
	for i, path := range paths {
		runs, findings, err := compare.Load(path, o.reporter.stdin)
		if o.found(findings); err != nil {
			return nil, err
		}
		sides[i] = runs
	}
	rows, findings, err := compare.Compare(sides[0], sides[1], o.gate)
	o.found(findings)
	codes := map[string]exit.Code{compare.Worse: exit.LimitMissed, compare.Missing: exit.LimitMissed, compare.Inconclusive: exit.Inconclusive}
	for _, row := range rows {
		o.reporter.code = exit.Graver(o.reporter.code, codes[row.Verdict])
	}
	return rows, err
}

func (o *compareOptions) found(findings []report.Finding) {
	for _, f := range findings {
		switch {
		case f.Severity != "error":
			o.reporter.Found(exit.Passed, f)
		case f.Kind == compare.WrongData:
			o.reporter.Found(exit.WrongData, f)
		default:
			o.reporter.Found(exit.LimitMissed, f)
		}
	}
}
