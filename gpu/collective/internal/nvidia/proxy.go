package nvidia

import (
	"encoding/binary"
	"errors"
	"slices"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/collective/internal/ptx"
	"gpuctl/gpu/internal/cuda"
	"gpuctl/gpu/internal/mpi"
	"gpuctl/plans/program"
)

// proxy carries port channels between processes, through host memory, one message at a time
// in each direction. A block asks for each message and waits until the proxy has accepted it,
// which keeps the order of blocks that share a channel.
type proxy struct {
	clients []*client
	// doorbells holds each client's count of requests, and of those accepted.
	doorbells, outbox, inbox *cuda.Mapped
	streams                  map[*part]*cuda.Stream

	sending *mpi.Request
	// confirming is the client that waits for that send.
	confirming *client

	receiving *mpi.Request
	arriving  *backend.Message
	arrived   map[*backend.Message]int64
	signals   map[int32]uint64
	// perCall and delivered count the incoming messages.
	perCall, delivered int64
}

// client is a block that sends. Each call makes the same requests.
type client struct {
	index    int
	requests []request
	served   int64
}

type request struct {
	*backend.Message
	turn int64
}

const stagedChannel program.CounterKind = "the proxy of port channel"

// localProgram keeps this process's blocks. Their messages become a signal to the proxy
// and a wait for it, on counters that follow the program's own.
func (in *instance) localProgram() *program.Program {
	local := *in.job.Layout.Program
	local.Blocks, local.Counters = nil, slices.Clone(local.Counters)
	for _, block := range in.job.Layout.Program.Blocks {
		if !in.job.Local(block.Rank) {
			continue
		}
		c := &client{index: len(in.proxy.clients)}
		if block.Steps, c.requests = in.throughProxy(block.Steps, int32(len(local.Counters))); c.requests != nil {
			doorbell := program.Counter{Kind: stagedChannel, Rank: block.Rank, Peer: c.requests[0].To * in.job.RanksEach()}
			local.Counters, in.proxy.clients = append(local.Counters, doorbell, doorbell), append(in.proxy.clients, c)
		}
		local.Blocks = append(local.Blocks, block)
	}
	return &local
}

func (in *instance) throughProxy(steps []program.Step, doorbell int32) (rewritten []program.Step, requests []request) {
	for i, step := range steps {
		switch message, sent := in.routes.Outgoing[&steps[i]]; {
		case sent && message != nil:
			ask := program.Step{Kind: program.Signal, Counter: doorbell, Queue: program.NoQueue, Op: step.Op}
			wait := program.Step{Kind: program.Wait, Counter: doorbell + 1, Queue: program.NoQueue, Op: step.Op}
			rewritten, requests = append(rewritten, ask, wait), append(requests, request{Message: message})
		case step.Kind == program.Loop:
			loop := *step.Loop
			body, inTurn := in.throughProxy(loop.Body, doorbell)
			for turn := int64(0); inTurn != nil && turn < in.job.Layout.Turns(&loop); turn++ {
				for _, r := range inTurn {
					requests = append(requests, request{r.Message, turn})
				}
			}
			loop.Body, step.Loop = body, &loop
			rewritten = append(rewritten, step)
		case !sent:
			rewritten = append(rewritten, step)
		}
	}
	return rewritten, requests
}

func (in *instance) startProxy() (err error) {
	x, l := &in.proxy, in.job.Layout
	// A signal's total needs room too.
	longest := int64(8)
	measure := func(m *backend.Message) {
		_, bytes := m.Span(l, 0)
		longest = max(longest, bytes)
	}
	for _, m := range slices.Concat(in.routes.Incoming...) {
		x.perCall += m.Turns(l)
		measure(m)
	}
	for _, c := range x.clients {
		for _, r := range c.requests {
			measure(r.Message)
		}
	}
	if !x.active() {
		return nil
	}
	x.streams, x.arrived, x.signals = map[*part]*cuda.Stream{}, map[*backend.Message]int64{}, map[int32]uint64{}
	for memory, bytes := range map[**cuda.Mapped]int64{&x.doorbells: int64(2*len(x.clients)+1) * ptx.CounterBytes, &x.outbox: longest, &x.inbox: longest} {
		if *memory, err = in.parts[0].device.AllocMapped(int(bytes / 4)); err != nil {
			return err
		}
		in.owned = append(in.owned, *memory)
	}
	for _, p := range in.parts {
		if x.streams[p], err = p.device.NewStream(); err != nil {
			return err
		}
		in.owned = append(in.owned, x.streams[p])
		if p.doorbells, err = x.doorbells.AddressIn(p.device.Context); err != nil {
			return err
		}
	}
	return nil
}

func (x *proxy) active() bool { return x.perCall > 0 || x.clients != nil }

// doorbell returns the low word of a client's requests (0) or accepted requests (1).
func (x *proxy) doorbell(c *client, which int) int { return (2*c.index + which) * ptx.CounterBytes / 4 }

// serve moves messages along. It reports whether the calls so far need nothing more of it.
func (in *instance) serve() (quiet bool, err error) {
	x := &in.proxy
	if !x.active() || in.aborted() {
		return true, nil
	}
	err = errors.Join(in.serveSends(), in.serveReceives(), in.job.World.MPI.Err())
	return x.sending.Done() && x.delivered == x.perCall*int64(in.launches), err
}

func (in *instance) serveSends() error {
	x := &in.proxy
	for _, c := range x.clients {
		if !x.sending.Done() {
			return nil
		}
		if x.confirming != nil {
			x.doorbells.Words[x.doorbell(x.confirming, 1)].Add(1)
			x.confirming = nil
		}
		if x.doorbells.Words[x.doorbell(c, 0)].Load() == uint32(c.served) {
			continue
		}
		r, call := c.requests[c.served%int64(len(c.requests))], c.served/int64(len(c.requests))
		start, bytes := r.Span(in.job.Layout, r.turn)
		if c.served++; bytes > 0 {
			from := r.Step.Move.Src[0]
			if err := in.stage(int(from.Rank), in.operandAddress(from, start, call), x.outbox, bytes); err != nil {
				return err
			}
		}
		if x.sending = in.job.World.MPI.Data.Send(x.outbox.Bytes()[:bytes], r.To, r.Tag, r.Confirmed); r.Confirmed {
			x.confirming = c
		} else {
			x.doorbells.Words[x.doorbell(c, 1)].Add(1)
		}
	}
	return nil
}

func (in *instance) serveReceives() error {
	x, l, data := &in.proxy, in.job.Layout, in.job.World.MPI.Data
	for process, messages := range in.routes.Incoming {
		if messages == nil || x.arriving != nil || x.delivered == x.perCall*int64(in.launches) {
			continue
		}
		if tag := data.Probe(process); tag >= 0 {
			x.arriving = messages[tag]
			_, bytes := x.arriving.Span(l, x.arrived[x.arriving]%x.arriving.Turns(l))
			x.receiving = data.Receive(x.inbox.Bytes()[:bytes], process, tag)
		}
	}
	m := x.arriving
	if m == nil || !x.receiving.Done() {
		return nil
	}
	count := x.arrived[m]
	x.arrived[m], x.delivered, x.arriving = count+1, x.delivered+1, nil
	if start, bytes := m.Span(l, count%m.Turns(l)); bytes > 0 {
		to := m.Step.Move.Dst[0]
		if err := in.stage(int(to.Rank), in.operandAddress(to, start, count/m.Turns(l)), x.inbox, bytes); err != nil {
			return err
		}
	}
	if m.Signal == nil {
		return nil
	}
	counter := m.Signal.Counter
	x.signals[counter]++
	binary.LittleEndian.PutUint64(x.inbox.Bytes(), x.signals[counter])
	return in.stage(l.Program.Counters[counter].Rank, in.counterAddress(0, int(counter)), x.inbox, 8)
}

// operandAddress counts calls from 0.
func (in *instance) operandAddress(o program.Operand, at, call int64) uintptr {
	even, odd := in.kernel.Address(0, o, at, in.addresses)
	if call%2 == 0 {
		return uintptr(odd)
	}
	return uintptr(even)
}

// stage copies from a rank's memory to the outbox, or to it from the inbox, while the kernel runs.
func (in *instance) stage(rank int, address uintptr, box *cuda.Mapped, bytes int64) error {
	p := in.partOf(rank)
	from, err := box.AddressIn(p.device.Context)
	if err != nil {
		return err
	}
	if box == in.proxy.outbox {
		from, address = address, from
	}
	return in.proxy.streams[p].CopyAndWait(address, from, bytes)
}
