package nvidia

import (
	"context"
	"slices"

	"gpuctl/gpu/cluster"
	"gpuctl/gpu/internal/cuda"
)

// share is what a process knows of its place among others.
type share struct {
	// sharedDevice says that another process has the same GPU.
	sharedDevice bool
	// spareDevices says that GPUs were left unused, since a process that shares a node takes only one.
	spareDevices bool
	// atomicsTo says for each process of the node whether atomics reach its GPU.
	atomicsTo []bool
}

// TakeShare divides the GPUs among the processes of a machine that see the same ones.
// CUDA maps another process's memory into one context, so those that share a node take one each.
func (b *Backend) TakeShare(ctx context.Context, w *cluster.World) error {
	if w == nil {
		return nil
	}
	var uuids []string
	for _, d := range b.devices {
		uuids = append(uuids, d.UUID)
	}
	seen, err := cluster.Gather(ctx, w, "listing GPUs", uuids, nil)
	if err != nil {
		return err
	}
	own, position, rivals, alone := w.Processes()[w.Index()], 0, 0, true
	for i, other := range w.Processes() {
		if alone = alone && (i == w.Index() || other.Node != own.Node); other.Machine == own.Machine && slices.Equal(seen[i], uuids) {
			if rivals++; i < w.Index() {
				position++
			}
		}
	}
	visible, each := b.devices, max(len(uuids)/rivals, 1)
	if b.spareDevices = !alone && each > 1; !alone {
		each = 1
	}
	b.devices = visible[position*each%len(visible):][:each]
	taken, err := cluster.Gather(ctx, w, "choosing GPUs", b.devices[0].UUID, nil)
	for i, uuid := range taken {
		same, link := uuid == b.devices[0].UUID, cuda.Link{}
		if at := slices.Index(uuids, uuid); at >= 0 && !same {
			// If the driver cannot tell, there are none.
			link, _ = b.driver.Link(b.devices[0], visible[at])
		}
		b.sharedDevice, b.atomicsTo = b.sharedDevice || same && i != w.Index(), append(b.atomicsTo, same || link.Atomics)
	}
	return err
}
