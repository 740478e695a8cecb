package gputest

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"gpuctl/gpu/gputest/internal/sim"
	"gpuctl/gpu/tensor"
)

// NCCLLibrary compiles a stand-in for NCCL within one process, and returns its path. CUDA.ServeNCCL brings it to life.
func NCCLLibrary(t testing.TB) string {
	t.Helper()
	includes, _ := RealNCCL(t)
	return compileLibrary(t, "libnccl.so.2", "libnccl.c", includes...)
}

// ServeNCCL answers the calls of a library from NCCLLibrary.
func (c *CUDA) ServeNCCL(library string) error { return attach(library, c) }

type communicator struct{ rank, ranks int }

// ncclCall is one rank's call. Peer holds the operator of a reduction.
type ncclCall struct {
	name string
	communicator
	from, to, bytes uint64
	dtype           tensor.DType
	peer            int
	stream          *stream
}

// ncclGroup is the calls between a start and an end, which must be on one thread.
type ncclGroup struct {
	thread int
	calls  []ncclCall
}

const standInID = "the only id"

func (c *CUDA) ncclCall(name string, a *arguments) int {
	switch name {
	case "ncclGetVersion":
		a.setInt(0, 20001)
	case "ncclGetUniqueId":
		copy(slice[byte](&a[0], 128), standInID+"\x00")
	case "ncclCommDestroy", "ncclCommAbort":
		remove[communicator](c, c.objects[a[0]].device, a[0])
	case "ncclGroupStart":
		c.group = &ncclGroup{thread: unix.Gettid()}
	default:
		require(c.group != nil && c.group.thread == unix.Gettid(), "one thread drives several GPUs outside a group")
		c.ncclCallInGroup(name, a)
	}
	return success
}

func (c *CUDA) ncclCallInGroup(name string, a *arguments) {
	if name == "ncclGroupEnd" {
		c.enqueueGroup(c.group.calls)
		c.group = nil
		return
	}
	stack := c.current[unix.Gettid()]
	require(len(stack) > 0, "no context is current")
	d := stack[len(stack)-1]
	add := func(from, to, count, dtype, peer, comm, stream uint64) {
		t := map[uint64]tensor.DType{2: tensor.Int32, 3: tensor.Uint32, 6: tensor.Float16, 7: tensor.Float32, 9: tensor.BFloat16}[dtype]
		c.group.calls = append(c.group.calls, ncclCall{name, find[communicator](c, d, comm), from, to, count * uint64(t.Size()), t, int(peer), c.stream(d, stream)})
	}
	switch name {
	case "ncclCommInitRank":
		require(a.text(2) == standInID, "the id is not from ncclGetUniqueId")
		a.setWord(0, c.add(d, communicator{int(a[3]), int(a[1])}))
	case "ncclAllGather":
		add(a[0], a[1], a[2], a[3], 0, a[4], a[5])
	case "ncclSend", "ncclRecv":
		add(a[0], a[0], a[1], a[2], a[3], a[4], a[5])
	default:
		add(a[0], a[1], a[2], a[3], a[4], a[5], a[6])
	}
}

// enqueueGroup does all the calls at once, each time that every stream has come to them.
func (c *CUDA) enqueueGroup(calls []ncclCall) {
	var streams []*stream
	for _, call := range calls {
		if !slices.Contains(streams, call.stream) {
			streams = append(streams, call.stream)
		}
	}
	require(len(calls) == 0 || len(streams) == calls[0].ranks, "only %d ranks take part", len(streams))
	arrivals, rounds, known := 0, 0, sim.Order{}
	for _, s := range streams {
		c.enqueue(s, func() work {
			awaited := -1
			return func(s *stream) bool {
				if awaited < 0 {
					known.Join(s.order)
					if arrivals, awaited = arrivals+1, rounds; arrivals%len(streams) == 0 {
						s.order = known
						c.perform(s, calls)
						known, rounds = s.order, rounds+1
					}
				}
				s.order.Join(known)
				return rounds > awaited
			}
		})
	}
}

func (c *CUDA) perform(s *stream, calls []ncclCall) {
	results := make([][]byte, len(calls))
	for i, call := range calls {
		for _, other := range calls {
			read := func(offset uint64) []byte { return bytes.Clone(c.reach(s, other.from+offset, call.bytes, false)) }
			switch call.name {
			case "ncclAllGather":
				results[i] = append(results[i], read(0)...)
			case "ncclAllReduce":
				results[i] = reduce(call, results[i], read(0))
			case "ncclReduceScatter":
				results[i] = reduce(call, results[i], read(uint64(call.rank)*call.bytes))
			case "ncclRecv":
				if other.name == "ncclSend" && other.rank == call.peer && other.peer == call.rank {
					results[i] = read(0)
				}
			}
		}
	}
	for i, call := range calls {
		copy(c.reach(s, call.to, uint64(len(results[i])), true), results[i])
	}
}

func reduce(call ncclCall, sum, term []byte) []byte {
	d, size := call.dtype, call.dtype.Size()
	value := func(data []byte) float64 { return d.Value(binary.LittleEndian.Uint32(append(data[:size:size], 0, 0))) }
	for at := 0; at < len(sum); at += size {
		x, y := value(sum[at:]), value(term[at:])
		v := map[int]float64{0: x + y, 2: max(x, y), 3: min(x, y)}[call.peer]
		bits := uint32(int64(v))
		if d.IsFloat() {
			bits = d.Round(float32(v))
		}
		copy(term[at:at+size], binary.LittleEndian.AppendUint32(nil, bits))
	}
	return term
}
