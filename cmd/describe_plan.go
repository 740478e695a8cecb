package cmd

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/describe"
	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/source"
	"gpuctl/plans/algorithms"
	"gpuctl/profiler/report"
)

type describePlanOptions struct {
	reporter reporter
	shape    algorithms.Options
	sizeText string
	size     int64
	source   source.Source
}

func newDescribePlan(in *invocation) *cobra.Command {
	o := &describePlanOptions{}
	command := &cobra.Command{
		Use:     "plan PLAN",
		Aliases: []string{"plans"},
		Short:   "Show what a plan does and needs",
		Long: `Show a plan's sizes, scratch, ops, traffic between ranks, longest chain of
synchronisations, use of MSCCL++'s limits, and verdict. With --report FILE.html,
also draw one run: a lane for each block, with arrows for transfers and signals.

A plan that races or deadlocks is described like any other, and exits 0.`,
		Example:           "  gpuctl describe plan allreduce/ring -g 4 --report ring.html",
		Args:              needs("a file or a built-in plan", 1),
		ValidArgsFunction: completePlans,
		RunE: func(command *cobra.Command, args []string) error {
			if err := o.complete(args[0]); err != nil {
				return err
			}
			return o.run(command.Context())
		},
	}
	command.Flags().StringVar(&o.sizeText, "size", "", "message `size` to describe (default 1M, or the nearest that the plan accepts)")
	addShapeFlags(command, &o.shape, 2, "ranks of a built-in plan")
	o.reporter.addFlags(command, in)
	return command
}

func (o *describePlanOptions) complete(arg string) (err error) {
	if o.sizeText != "" {
		if o.size, err = report.ParseSize(o.sizeText); err != nil {
			return exit.With(exit.Usage, err)
		}
	}
	o.source, err = onePlan(o.reporter.invocation, arg)
	return cmp.Or(err, o.reporter.complete(), validateShape(o.shape))
}

func (o *describePlanOptions) run(ctx context.Context) error {
	var description report.PlanDescription
	if err := source.Interruptible(ctx, func() error {
		plan, p, err := o.source.Lower(o.shape)
		if err == nil {
			description, err = describe.Plan(o.source.Name, plan, p, o.size)
		}
		return err
	}); err != nil {
		return o.reporter.finish(report.PlanDescriptions{}, err)
	}
	return o.reporter.finish(report.PlanDescriptions{description}, nil)
}
