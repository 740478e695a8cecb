package cmd

import (
	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/modelrun"
)

func newDescribeModel(in *invocation) *cobra.Command {
	o := &modelOptions{job: modelrun.Job{Describe: true}}
	command := &cobra.Command{
		Use:     "model MODEL",
		Aliases: []string{"models"},
		Short:   "Show a compiled model's inputs, outputs and constants",
		Long: `Show a compiled model's format, inputs, outputs and constants. An AOTInductor
model is run once, since nothing else shows its outputs' shapes.

` + modelHelp,
		Example: "  gpuctl describe model model.so",
		Args:    needs("a model: a .so or .pt2 file", 1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := o.completeModel(args[0]); err != nil {
				return err
			}
			results, err := modelrun.Run(command.Context(), o.job, o)
			return o.finish(results.Descriptions, err)
		},
	}
	o.addModelFlags(command, in)
	return command
}
