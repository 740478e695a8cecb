package program

// Collective is what a plan claims to compute. Any name but the constants below
// has no defined result.
type Collective string

// The collectives with a defined result.
const (
	AllReduce     Collective = "allreduce"
	AllGather     Collective = "allgather"
	ReduceScatter Collective = "reducescatter"
	AllToAll      Collective = "alltoall"
	SendRecv      Collective = "sendrecv"
)

// Known reports whether the collective has a defined result.
func (c Collective) Known() bool {
	return c.Reduces() || c == AllGather || c == AllToAll || c == SendRecv
}

// Reduces reports whether the collective combines the inputs of all ranks.
func (c Collective) Reduces() bool { return c == AllReduce || c == ReduceScatter }

// HasPostcondition reports whether the program's output can be called right or wrong.
func (p *Program) HasPostcondition() bool { return p.Collective.Known() && p.Reduce != Mixed }

// Sources of a Part other than one given rank.
const (
	// AllRanks stands for the reduction over every rank.
	AllRanks = -1
	// AnyPeer stands for one other rank, which no second rank receives from.
	// A sendrecv plan does not say which.
	AnyPeer = -2
)

// Part says what a run of a rank's output must hold.
type Part struct {
	// Offset and Bytes place the part in the output.
	Offset, Bytes int64
	// The data is that of rank From's input, starting at InputOffset.
	From        int
	InputOffset int64
}

// Expected returns the parts that make up a rank's correct output, or nil if the
// program has no postcondition.
func (l Layout) Expected(rank int) []Part {
	p := l.Program
	if !p.HasPostcondition() {
		return nil
	}
	output := l.Bytes(rank, Output)
	switch p.Collective {
	case AllReduce:
		return []Part{{Bytes: output, From: AllRanks}}
	case ReduceScatter:
		return []Part{{Bytes: output, From: AllRanks, InputOffset: int64(rank) * output}}
	case SendRecv:
		return []Part{{Bytes: output, From: AnyPeer}}
	}
	parts := make([]Part, len(p.Ranks))
	bytes := output / int64(len(parts))
	for peer := range parts {
		parts[peer] = Part{Offset: int64(peer) * bytes, Bytes: bytes, From: peer}
		if p.Collective == AllToAll {
			parts[peer].InputOffset = int64(rank) * bytes
		}
	}
	return parts
}

// Home returns the buffer and chunk at which a rank's buffer starts. In place, one
// of input and output lies within the other.
func (p *Program) Home(rank int, b Buffer) (Buffer, int) {
	chunks := p.Ranks[rank].Chunks
	outer := Input
	if chunks[Output] > chunks[Input] {
		outer = Output
	}
	switch {
	case !p.InPlace || b == Scratch:
		return b, 0
	case b != outer && (p.Collective == AllGather || p.Collective == ReduceScatter):
		return outer, rank * chunks[b]
	}
	return outer, 0
}
