package cmd

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/source"
	"gpuctl/plans/algorithms"
	"gpuctl/plans/verify"
	"gpuctl/profiler/report"
)

type verifyPlanOptions struct {
	reporter reporter
	shape    algorithms.Options
	strict   bool
}

func newVerifyPlan(in *invocation) *cobra.Command {
	o := &verifyPlanOptions{}
	command := &cobra.Command{
		Use:   "verify-plan PLAN...",
		Short: "Prove plans right, or show why they are not",
		Long: `Prove, for every schedule and without a GPU, that each plan is well formed, has no
race or deadlock, and computes its collective.

` + planHelp + `
A collective stands for all its built-in plans.

The verdicts invalid, race, deadlock and wrong-result exit 3, and undecided exits 7.
The verdicts ok and no-postcondition exit 0.`,
		Example: `  gpuctl verify-plan configs/allreduce.json
  gpuctl verify-plan allreduce -g 8 --strict`,
		Args:              needs("a plan or a folder of plans", 0),
		ValidArgsFunction: completePlans,
		RunE: func(command *cobra.Command, args []string) error {
			if err := cmp.Or(o.reporter.complete(), validateShape(o.shape)); err != nil {
				return err
			}
			return o.run(command.Context(), source.Expand(source.Resolve(args, in.stdin)))
		},
	}
	command.Flags().BoolVar(&o.strict, "strict", false, "count warnings as faults")
	addShapeFlags(command, &o.shape, 2, "ranks of a built-in plan")
	o.reporter.addFlags(command, in)
	return command
}

func (o *verifyPlanOptions) run(ctx context.Context, sources []source.Source) error {
	var results report.PlanVerifications
	done := 0
	err := source.VerifyAll(ctx, sources, o.shape, func(v source.Verified) {
		if done++; done < len(sources) {
			o.reporter.Progress(sources[done].Name, done, len(sources))
		}
		if v.Err != nil {
			o.reporter.Found(exit.Of(v.Err), report.Finding{Kind: "unreadable", Severity: "error", File: v.File, Message: v.Err.Error()})
			return
		}
		results, o.reporter.code = append(results, v.PlanVerification), exit.Graver(o.reporter.code, o.codeOf(v.PlanVerification))
	})
	return o.reporter.finish(results, err)
}

func (o *verifyPlanOptions) codeOf(v report.PlanVerification) exit.Code {
	warned := slices.ContainsFunc(v.Findings, func(f report.Finding) bool { return f.Severity == string(verify.Warning) })
	switch verdict := verify.Verdict(v.Verdict); {
	case verdict.Faulty() || o.strict && warned:
		return exit.FaultyPlan
	case verdict == verify.Undecided:
		return exit.Inconclusive
	}
	return exit.Passed
}
