package program

import (
	"fmt"
	"slices"

	"gpuctl/plans"
)

var buffers = map[plans.Buffer]Buffer{plans.Input: Input, plans.Output: Output, plans.Scratch: Scratch}

// channel is a rank's end of a channel.
type channel struct {
	// For memory and port channels:
	peer    int
	waitsOn int32 // the counter at this end, or -1 if the channel is unpaired
	signals int32 // the counter at the peer's end
	queue   int32

	// For switch channels:
	members []int
	buffer  Buffer
}

type barrierKey struct{ id, parties int }

// rankLinks holds a rank's channels by number, and its other counters.
type rankLinks struct {
	channels   map[plans.ChannelType][]channel
	semaphores []int32
	barriers   map[barrierKey]int32
}

func (p *Program) addCounter(c Counter) int32 {
	p.Counters = append(p.Counters, c)
	return int32(len(p.Counters) - 1)
}

// connect numbers every rank's channels and semaphores, and pairs the channels.
func (p *Program) connect(plan *plans.Plan) ([]rankLinks, error) {
	links := make([]rankLinks, len(plan.Ranks))
	for r := range plan.Ranks {
		rank := &plan.Ranks[r]
		links[r] = rankLinks{channels: map[plans.ChannelType][]channel{}, barriers: map[barrierKey]int32{}}
		for i, entry := range rank.Channels {
			channels, cause := p.declare(r, entry)
			if cause != "" {
				return nil, invalidf(fmt.Sprintf("gpus[%d].channels[%d]", r, i), "%s", cause)
			}
			links[r].channels[entry.Type] = append(links[r].channels[entry.Type], channels...)
		}
		for i, remote := range rank.RemoteBuffers {
			_, named := buffers[remote.Buffer]
			if !named || remote.Rank < 0 || remote.Rank >= len(p.Ranks) {
				return nil, invalidf(fmt.Sprintf("gpus[%d].remote_buffers[%d]", r, i),
					"there is no buffer %q on rank %d (the plan has %d ranks)", remote.Buffer, remote.Rank, len(p.Ranks))
			}
		}
		for id, semaphore := range rank.Semaphores {
			if semaphore.Initial < 0 {
				return nil, invalidf(fmt.Sprintf("gpus[%d].semaphores[%d]", r, id), "init_value is negative")
			}
			counter := p.addCounter(Counter{Kind: Semaphore, Rank: r, Peer: r, ID: id, Initial: semaphore.Initial})
			links[r].semaphores = append(links[r].semaphores, counter)
		}
	}
	p.pair(links, plans.Memory, MemoryChannel)
	p.pair(links, plans.Port, PortChannel)
	return links, nil
}

// declare returns the channels of one entry in a rank's list, or what is wrong with it.
func (p *Program) declare(rank int, entry plans.Channels) (channels []channel, cause string) {
	outside := func(ranks []int) string {
		if bad := firstOutside(ranks, len(p.Ranks)); bad >= 0 {
			return fmt.Sprintf("rank %d is out of range (the plan has %d ranks)", ranks[bad], len(p.Ranks))
		}
		return ""
	}
	switch entry.Type {
	case plans.Memory, plans.Port:
		for _, peer := range entry.Peers {
			c := channel{peer: peer, waitsOn: -1, queue: NoQueue}
			if entry.Type == plans.Port {
				c.queue = int32(p.Queues)
				p.Queues++
			}
			channels = append(channels, c)
		}
		return channels, outside(entry.Peers)
	case plans.Switch:
		buffer, named := buffers[entry.Buffer]
		if !named {
			return nil, "a switch channel needs a buffer_type"
		}
		for _, group := range entry.Groups {
			if cause := outside(group.Ranks); cause != "" {
				return nil, cause
			}
			members := slices.Compact(slices.Sorted(slices.Values(group.Ranks)))
			if len(members) != len(group.Ranks) || !slices.Contains(members, rank) {
				return nil, fmt.Sprintf("a rank group must list each member once, rank %d included", rank)
			}
			channels = append(channels, channel{members: members, buffer: buffer})
		}
		return channels, ""
	}
	return nil, "channel_type must be memory, port or switch"
}

// pair joins the k-th channel from a to b with the k-th from b to a.
func (p *Program) pair(links []rankLinks, t plans.ChannelType, kind CounterKind) {
	type route struct{ from, to int }
	numbers := map[route][]int{}
	for r := range links {
		for number, c := range links[r].channels[t] {
			numbers[route{r, c.peer}] = append(numbers[route{r, c.peer}], number)
		}
	}
	paired := map[route]int{}
	for r := range links {
		for number := range links[r].channels[t] {
			c := &links[r].channels[t][number]
			k, back := paired[route{r, c.peer}], numbers[route{c.peer, r}]
			paired[route{r, c.peer}]++
			c.signals = p.addCounter(Counter{Kind: kind, Rank: c.peer, Peer: r, ID: -1})
			if k < len(back) {
				p.Counters[c.signals].ID = back[k]
				links[c.peer].channels[t][back[k]].waitsOn = c.signals
			}
		}
	}
}
