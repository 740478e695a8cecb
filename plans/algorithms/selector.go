package algorithms

import (
	"slices"

	"gpuctl/plans"
)

// Limits say where, on some machine, one kind of plan overtakes another.
type Limits struct {
	// OneShotBytes is the most that a rank should send in all, if it sends everything to everyone.
	OneShotBytes int64
	// PacketBytes is the most that a rank should send in packets. They save a
	// handshake, and move twice the bytes.
	PacketBytes int64
	// BlockBytes is the least of a message that is worth a block of its own.
	BlockBytes int64
}

// Preferred lists the methods that Selector takes before the others.
func Preferred() []string {
	return []string{"one-shot", "two-phase", "packets", "direct", "hierarchical"}
}

// Selector takes the first plan that is not built in. Failing that, it chooses a built-in plan by size.
func Selector(limits Limits) plans.Selector {
	return func(matches []*plans.Handle, r plans.Request) *plans.Handle {
		best := plans.FirstMatch(matches, r)
		if best == nil || best.Tags[plans.DefaultTag] == 0 {
			return best
		}
		for _, method := range limits.methodsFor(r) {
			if i := slices.IndexFunc(matches, func(h *plans.Handle) bool { return h.Tags[method] == 1 }); i >= 0 {
				return limits.widest(matches[i:], method, r.SizeBytes)
			}
		}
		return best
	}
}

func (l Limits) methodsFor(r plans.Request) []string {
	peers := int64(r.WorldSize - 1)
	sent := r.SizeBytes / int64(r.WorldSize) * peers
	if r.Collective == "allreduce" {
		sent *= 2
	}
	switch {
	case r.SizeBytes <= l.OneShotBytes/max(peers, 1):
		return Preferred()
	case sent <= l.PacketBytes:
		return []string{"two-phase", "packets", "direct", "hierarchical"}
	}
	return []string{"direct", "hierarchical"}
}

func (l Limits) widest(matches []*plans.Handle, method string, size int64) *plans.Handle {
	best := matches[0]
	for _, h := range matches {
		if blocks := h.Tags["blocks"]; h.Tags[method] == 1 && blocks > best.Tags["blocks"] && size/int64(blocks) >= l.BlockBytes {
			best = h
		}
	}
	return best
}
