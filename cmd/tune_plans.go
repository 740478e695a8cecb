package cmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/source"
	"gpuctl/cmd/internal/suggest"
	"gpuctl/cmd/internal/sweep"
	"gpuctl/plans/program"
	"gpuctl/profiler/report"
)

type tunePlansOptions struct {
	reporter   reporter
	sweep      sweepFlags
	collective string
	dir        string
	overwrite  bool
}

func newTunePlans(in *invocation) *cobra.Command {
	o := &tunePlansOptions{}
	command := &cobra.Command{
		Use:   "tune-plans COLLECTIVE",
		Short: "Race a collective's plans, and keep the winners",
		Long: `Race the built-in plans and those of --plans at each size, in five interleaved rounds.

A plan wins if it is ahead of the others in every round, and by 2%. Otherwise it is
a tie. A plan that hangs or fails its check cannot win. With --out, the winners are
written with their size ranges set, for 'run-plan --plans' or for MSCCL++.`,
		Example:           "  gpuctl tune-plans allreduce --sizes 1K,256K --out tuned",
		Args:              needs("a collective, such as allreduce", 1),
		ValidArgsFunction: completePlans,
		RunE: func(command *cobra.Command, args []string) error {
			if err := o.complete(command, args[0]); err != nil {
				return err
			}
			tuned, err := o.tune(command.Context())
			var results report.PlanTunings
			for _, t := range tuned {
				results = append(results, t.PlanTuning)
			}
			return o.reporter.finish(results, err)
		},
	}
	o.sweep.addFlags(command, &o.reporter.libraries, "")
	command.Flags().StringVar(&o.dir, "out", "", "write the winners to a `folder`")
	command.Flags().BoolVar(&o.overwrite, "overwrite", false, "replace the files of an earlier tuning of the same job")
	o.reporter.addFlags(command, in)
	return command
}

func (o *tunePlansOptions) complete(command *cobra.Command, collective string) error {
	if err := o.reporter.complete(); err != nil {
		return err
	}
	if err := o.sweep.complete(command); err != nil {
		return err
	}
	if o.collective = collective; !program.Collective(collective).Known() {
		return exit.Errorf(exit.Usage, "%q is not allreduce, allgather, reducescatter, alltoall or sendrecv%s", collective, suggest.Among(collective, source.Names()))
	}
	if len(o.sweep.DTypes) != 1 {
		return exit.Errorf(exit.Usage, "tune for one type at a time")
	}
	return nil
}

func (o *tunePlansOptions) tune(ctx context.Context) (tuned []sweep.Tuned, err error) {
	s := sweep.New(o.sweep.Options, &o.reporter)
	defer func() { err = errors.Join(err, s.Close()) }()
	var folder *sweep.Folder
	if o.dir != "" {
		if folder, err = s.Folder(o.dir, o.collective, o.overwrite); err != nil {
			return nil, err
		}
	}
	switch tuned, err = s.Tune(ctx, o.collective); {
	case err == nil && len(tuned) == 0:
		return nil, exit.Errorf(exit.Usage, "nothing was measured")
	case err == nil && folder != nil:
		err = folder.Write(tuned)
	}
	return tuned, err
}
