package cmd

import (
	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/doctor"
	"gpuctl/cmd/internal/exit"
)

func newDoctor(in *invocation) *cobra.Command {
	o, expected := &deviceOptions{}, 0
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what can run on this machine, and what is amiss",
		Long: `Say which commands can run on this machine, what is missing, and how to get it.

What is merely missing exits 0. A broken driver, a GPU with a health fault, or another
number of GPUs than --expect-gpus exits 6.`,
		Example: "  gpuctl doctor",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if err := o.reporter.complete(); err != nil {
				return err
			}
			checks := doctor.Examine(o.libraries, expected)
			for _, check := range checks {
				if check.Status == doctor.Fault {
					o.reporter.code = exit.LimitMissed
				}
			}
			return o.reporter.finish(checks, nil)
		},
	}
	command.Flags().IntVar(&expected, "expect-gpus", -1, "exit 6 unless CUDA can use exactly so many `GPUs`")
	command.Flag("expect-gpus").DefValue = "0"
	o.addFlags(command, in)
	return command
}
