package cmd

import (
	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/textfile"
	"gpuctl/profiler/report"
)

func newShow(in *invocation) *cobra.Command {
	r := &reporter{}
	command := &cobra.Command{
		Use:   "show REPORT",
		Short: "Print a saved report in any format",
		Long: `Print a report that was saved as YAML or JSON, or - for standard input.
With --report, save it in another format. It exits 0 whatever the report says.`,
		Example: `  gpuctl run-plan allreduce --sizes 1K,64K --report run.yaml
  gpuctl show run.yaml -o wide --report run.html`,
		Args: needs("a report", 1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := r.complete(); err != nil {
				return err
			}
			text, err := textfile.Read(args[0], in.stdin, textfile.ReportBytes)
			if err != nil {
				return exit.With(exit.Usage, err)
			}
			saved, err := report.Parse(text)
			if err != nil {
				return exit.Errorf(exit.Usage, "%s: %w", args[0], err)
			}
			r.environment = saved.Environment
			for _, finding := range saved.Findings {
				r.Found(exit.Passed, finding)
			}
			return r.finish(saved.Results, nil)
		},
	}
	r.addFlags(command, in)
	return command
}
