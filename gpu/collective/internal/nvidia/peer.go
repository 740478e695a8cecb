package nvidia

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gpuctl/gpu"
	"gpuctl/gpu/cluster"
	"gpuctl/gpu/internal/nccl"
	"gpuctl/plans/program"
)

// LoadNCCL returns the version of the library that peer jobs will use.
func (b *Backend) LoadNCCL(path string) (version string, err error) {
	if b.nccl, err = nccl.Load(path); err != nil {
		return "", err
	}
	return b.nccl.Version, nil
}

// joinNCCL makes a communicator, unless the last job left one of the same size.
func (in *instance) joinNCCL(ctx context.Context) error {
	b, job := in.backend, in.job
	crowded, err := cluster.Combine(ctx, job.World, "counting GPUs", in.Conditions().SharedDevice, nil, func(all []bool) bool { return slices.Contains(all, true) })
	if crowded {
		return fmt.Errorf("NCCL with several ranks on a GPU is %w", gpu.ErrNotSupported)
	} else if err != nil || len(b.comms) == len(in.parts) {
		return err
	}
	var id []byte
	if err = b.leaveNCCL(false); err == nil && job.World.Index() == 0 {
		id, err = b.nccl.UniqueID()
	}
	if id, err = cluster.Combine(ctx, job.World, "starting NCCL", id, err, func(ids [][]byte) []byte { return ids[0] }); err != nil {
		return err
	}
	return job.World.Meet(ctx, "joining NCCL", in.eachInGroup(func(i int) error {
		comm, err := b.nccl.Join(id, job.FirstRank()+i, len(job.Layout.Program.Ranks))
		b.comms = append(b.comms, comm)
		return err
	}))
}

func (b *Backend) leaveNCCL(abort bool) error {
	var errs []error
	for _, comm := range b.comms {
		errs = append(errs, comm.Close(abort))
	}
	b.comms = nil
	return errors.Join(errs...)
}

func (in *instance) eachInGroup(call func(part int) error) error {
	return in.backend.nccl.Group(func() error {
		for i, p := range in.parts {
			if err := p.device.WhileCurrent(func() error { return call(i) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// callNCCL enqueues the collective on each GPU's own stream.
func (in *instance) callNCCL() error {
	l := in.job.Layout
	return in.eachInGroup(func(i int) error {
		rank := in.job.FirstRank() + i
		address := func(b program.Buffer) uintptr {
			home, chunk := l.Program.Home(rank, b)
			return in.addresses.Ranks[rank][home] + uintptr(int64(chunk)*l.ChunkBytes)
		}
		return in.backend.comms[i].Enqueue(nccl.Call{
			Collective: l.Program.Collective, Reduce: l.Program.Reduce, DType: in.job.DType, Bytes: l.Size(),
			Input: address(program.Input), Output: address(program.Output), Stream: in.parts[i].device.stream.Handle(),
		})
	})
}
