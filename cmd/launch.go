package cmd

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/sweep"
	"gpuctl/gpu/cluster"
	"gpuctl/profiler/report"
)

// start reads the flags, joins a launcher's job if there is one, and has its processes agree.
// All but process 0 then keep quiet.
func (f *sweepFlags) start(command *cobra.Command, r *reporter, plans int) (s *sweep.Sweep, err error) {
	ctx := command.Context()
	f.launch.Timeout = f.Executor.Timeout
	if r.world, err = cluster.Join(ctx, f.launch); err != nil {
		return nil, err
	}
	if r.world.Index() != 0 {
		r.stdout, r.path, r.quiet = io.Discard, "", true
	}
	if err := r.world.Meet(ctx, "opening the report", r.complete()); err != nil {
		return nil, err
	}
	if r.world != nil {
		r.environment.MPI, r.environment.Processes = r.world.MPI.Version, r.world.Size()
	}
	f.Executor.World, f.Shape.Ranks = r.world, f.Shape.Ranks*r.world.Size()
	if err := validateShape(f.Shape); err != nil {
		return nil, err
	}
	s = sweep.New(f.Options, r)
	return s, s.Agree(ctx, map[string]string{"gpuctl's version": version(), "the command": command.Name(), "the number of plans": fmt.Sprint(plans)})
}

// fromAllProcesses adds the other processes' findings about their own GPUs.
func (r *reporter) fromAllProcesses(own []report.Finding) ([]report.Finding, error) {
	if r.world == nil || r.world.Err() != nil {
		return own, nil
	}
	for i := range own {
		own[i].Message = fmt.Sprintf("process %d on %s: %s", r.world.Index(), r.world.Processes()[r.world.Index()].Host, own[i].Message)
	}
	all, err := cluster.Gather(context.Background(), r.world, "ending", own, nil)
	return slices.Concat(all...), err
}

// leave gives every process of a job the same exit code.
func (in *invocation) leave(err error) int {
	return in.world.Leave(int(exit.Of(err)), func() {
		in.quiet = false
		in.say(fmt.Sprintf("process %d: error: %v", in.world.Index(), in.world.Err()))
	})
}
