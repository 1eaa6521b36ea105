package simulation

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/store"
	"github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

type weather string

const (
	fair   weather = "fair"
	outage weather = "outage"
	// In slow weather every answer comes in the end, so the counts must be exact.
	slow  weather = "slow"
	lossy weather = "lossy"
	// In patchy weather each replica finds each shard in a state of its own.
	patchy weather = "patchy"
	stormy weather = "stormy"
)

var weathers = []weather{fair, outage, slow, lossy, patchy, stormy}

func (w weather) hasShardsDown() bool { return w == patchy || w == stormy }

func (w weather) mishaps() []storetest.Mishap {
	delays := []storetest.Mishap{storetest.Refused, storetest.RequestLate, storetest.ReplyLate}
	losses := []storetest.Mishap{storetest.RequestLost, storetest.ReplyLost, storetest.ReplyLateThenLost}
	switch w {
	case slow:
		return delays
	case lossy:
		return losses
	case stormy:
		return slices.Concat(delays, losses)
	default:
		return nil
	}
}

// network is one replica's way to the store.
type network struct {
	*storetest.Faulty
	seed uint64

	mutex   sync.Mutex
	mishaps []storetest.Mishap
	// dice has a source for each tag, since the transactions of different tags are sent in any order.
	dice map[descriptor.Tag]*rand.Rand
	// losses counts the callers' transactions that got no answer.
	losses int
}

func newNetwork(faulty *storetest.Faulty, seed uint64) *network {
	n := &network{Faulty: faulty, seed: seed, dice: map[descriptor.Tag]*rand.Rand{}}
	faulty.SetMishaps(n.mishapOf)
	return n
}

func (n *network) mishapOf(txn *store.Txn) storetest.Mishap {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	tag := slices.Min(slices.Collect(txn.Tags))
	if n.dice[tag] == nil {
		n.dice[tag] = rand.New(rand.NewPCG(n.seed, uint64(tag)))
	}
	dice := n.dice[tag]
	if len(n.mishaps) == 0 || dice.IntN(5) >= 2 {
		return storetest.NoMishap
	}
	mishap := n.mishaps[dice.IntN(len(n.mishaps))]
	switch hasCaller := !txn.Deadline.IsZero(); {
	case !mishap.IsLoss():
	case hasCaller:
		n.losses++
	case txn.Writes() && len(txn.Receipts) == 0:
		// This gives back a lease or a late charge. The model could not tell whose loss that is.
		return storetest.Refused
	}
	return mishap
}

func (n *network) setMishaps(mishaps []storetest.Mishap) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.mishaps = mishaps
}

func (n *network) lossesSoFar() int {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.losses
}

func (r *run) setWeather(w weather) {
	r.note("the weather is %s", w)
	r.weather = w
	for _, p := range r.replicas {
		r.expose(p)
	}
}

// shiftWeather draws the states of the shards again.
func (r *run) shiftWeather() { r.setWeather(r.weather) }

func (r *run) expose(p *replica) {
	p.network.setMishaps(r.weather.mishaps())
	switch r.weather {
	case outage:
		p.network.SetAll(storetest.Down)
	case patchy, stormy:
		var states []storetest.ShardState
		for shard := range storetest.Shards {
			states = append(states, pick(r, []storetest.ShardState{storetest.Up, storetest.Up, storetest.Down, storetest.ReadOnly, storetest.Moving}))
			p.network.SetShard(shard, states[shard])
		}
		r.note("replica %d finds the shards in states %v", p.number, states)
	default:
		p.network.SetAll(storetest.Up)
	}
}

// clearUp ends a spell, and gives the replicas time to write back what they owe.
func (r *run) clearUp() {
	if r.weather == outage && r.chance(2) {
		// The write-backs themselves then meet with trouble.
		r.setWeather(pick(r, []weather{slow, lossy}))
		time.Sleep(time.Second)
	}
	r.setWeather(fair)
	time.Sleep(2 * time.Second)
	for _, p := range r.replicas {
		if health := p.fallback.Health(); !p.fallback.IsIdle() || health.Lost != (store.Losses{}) {
			r.fail("replica %d has not written everything back: %+v", p.number, health)
		}
	}
	r.bookedUntil = r.now()
}
