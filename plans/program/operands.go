package program

import (
	"fmt"

	"gpuctl/plans"
)

// locate finds the ranks and the buffer that an operand names, or says what is wrong
// with it. The letter is the operand's in its op's shape.
func (l *lowerer) locate(op *plans.Op, o plans.Operand, letter byte, overPort bool) (ranks []int, b Buffer, cause string) {
	switch letter {
	case 'W', 'w':
		numbers := l.channels[plans.Switch]
		switch {
		case o.SwitchID == nil:
			return nil, 0, "expected a switch operand, with a switch_channel_id"
		case *o.SwitchID < 0 || *o.SwitchID >= len(numbers):
			return nil, 0, fmt.Sprintf("switch_channel_id %d is out of range (the block has %d)", *o.SwitchID, len(numbers))
		}
		c := &l.links.channels[plans.Switch][numbers[*o.SwitchID]]
		return c.members, c.buffer, ""
	case 'R', 'r':
		numbers := l.remotes[op.ChannelType]
		switch {
		case o.RemoteID == nil || o.SwitchID != nil:
			return nil, 0, "expected a remote operand, with a buffer_id"
		case !overPort && op.ChannelType != plans.Memory:
			return nil, 0, "this remote operand needs channel_type memory"
		case *o.RemoteID < 0 || *o.RemoteID >= len(numbers):
			return nil, 0, fmt.Sprintf("buffer_id %d is out of range (the block has %d %s buffers)", *o.RemoteID, len(numbers), op.ChannelType)
		}
		remote := l.rank.RemoteBuffers[numbers[*o.RemoteID]]
		return []int{remote.Rank}, buffers[remote.Buffer], ""
	}
	b, named := buffers[o.Buffer]
	if !named || o.RemoteID != nil || o.SwitchID != nil {
		return nil, 0, "expected a local operand, with a type of i, o or s"
	}
	return []int{l.block.Rank}, b, ""
}

// checkRange says why an operand does not fit a rank's buffer, if it does not.
func (l *lowerer) checkRange(o plans.Operand, rank int, b Buffer, form Form) (cause string) {
	have := l.program.Ranks[rank].Chunks[b]
	switch {
	case form == Packet && b != Scratch:
		return fmt.Sprintf("packets must be in scratch, not in the %s", b)
	case form == Packet && !l.program.PacketScratch:
		return "packets need protocol LL"
	case o.Size < 1:
		return "size must be at least 1"
	case o.Index < 0 || o.Index > have-o.Size:
		return fmt.Sprintf("%s[%d:%d] is outside rank %d's %d chunks", b, o.Index, o.Index+o.Size, rank, have)
	}
	return ""
}
