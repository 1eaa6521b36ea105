package store

import (
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const (
	maxQueued    = 4096
	maxRedirects = 5
	// stuckAfter is how long a pipeline may be out before hurried callers stop queueing behind it.
	stuckAfter = 100 * time.Millisecond
	busyWithin = 10 * time.Millisecond
)

var (
	errDown      = errors.New("the shard is down")
	errQueueFull = errors.New("the shard's queue is full")
)

// shard is one primary: a bounded queue, one pipeline in flight, and a breaker.
// Calls that arrive during a round trip make up the next, so an idle shard adds no wait.
type shard struct {
	topology *topology
	name     string
	client   *redis.Client

	mutex sync.Mutex
	queue []*job
	down  atomic.Bool // changed under mutex
	wake  chan struct{}

	// What the shard's clock read when the store started, as of the reply at uptime timedAt.
	startedAt, timedAt algorithms.Micros
	sentAt             atomic.Int64 // the store's uptime when the pipeline in flight left, or 0
}

func (s *shard) enqueue(j *job) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch {
	case s.down.Load():
		return errDown
	case len(s.queue) >= maxQueued:
		return errQueueFull
	}
	if s.queue = append(s.queue, j); len(s.queue) == 1 {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
	return nil
}

func (s *shard) run() {
	store := s.topology.store
	defer func() {
		s.trip()
		s.topology.shards.CompareAndDelete(s.name, s)
		_ = s.client.Close()
	}()
	// Connect and load the commonest script now, so that the first call need not.
	_ = s.client.ScriptLoad(store.life, plainScript.source)

	var jobs, leaders []*job
	identical := map[string]*job{}
	for {
		select {
		case <-store.life.Done():
			return
		case <-s.wake:
		}
		if len(jobs) > 1 {
			runtime.Gosched() // under load, let the calls that are already running join this pipeline
		}
		s.mutex.Lock()
		jobs, s.queue = s.queue, jobs[:0]
		s.mutex.Unlock()
		leaders = s.fold(jobs, leaders[:0], identical)
		if tag, err := s.exchange(leaders); err != nil && !s.recover(tag) {
			return
		}
	}
}

// fold drops jobs whose caller has gone, and makes one script call of identical ones.
func (s *shard) fold(jobs, leaders []*job, identical map[string]*job) []*job {
	defer clear(identical)
	for _, j := range jobs {
		if !j.stage.CompareAndSwap(queued, sent) && j.stage.Load() == withdrawn {
			continue
		}
		if j.ctx.Err() != nil && !j.records() {
			s.topology.store.finish(j, j.ctx.Err())
			continue
		}
		if !j.foldable {
			clear(identical) // no later call may overtake a refund
		} else if leader := identical[j.payload]; leader != nil && leader.asking == j.asking && leader.withSource == j.withSource {
			leader.folded = append(leader.folded, j)
			continue
		} else {
			identical[j.payload] = j
		}
		j.folded = append(j.folded[:0], j)
		leaders = append(leaders, j)
	}
	return leaders
}

// exchange sends one pipeline. It returns a failure that casts doubt on the shard, if any.
func (s *shard) exchange(leaders []*job) (failed descriptor.Tag, failure error) {
	if len(leaders) == 0 {
		return 0, nil
	}
	store, pipeline := s.topology.store, s.client.Pipeline()
	commands, sentAt := make([]*redis.Cmd, len(leaders)), max(1, store.uptime())
	for i, j := range leaders {
		if j.asking {
			pipeline.Do(store.life, "asking")
		}
		commands[i] = j.command(store.life, s.clockFor(j, i, sentAt))
		_ = pipeline.Process(store.life, commands[i]) // only queues
	}
	s.sentAt.Store(int64(sentAt))
	_, _ = pipeline.Exec(store.life) // each command carries its own error
	s.sentAt.Store(0)
	answeredAt := store.uptime()
	if store.options.OnRoundTrip != nil {
		store.options.OnRoundTrip((answeredAt - sentAt).Duration())
	}

	for i, leader := range leaders {
		err := commands[i].Err()
		var dial *net.OpError
		mayHaveRun := !isReply(err) && (!errors.As(err, &dial) || dial.Op != "dial")
		switch {
		case err == nil:
			if err = store.replay(leader, commands[i]); err == nil && i == 0 {
				s.startedAt, s.timedAt = leader.answeredAt-answeredAt, answeredAt
				store.startedAt.Store(int64(s.startedAt))
			}
		case s.resend(leader, err):
			continue
		case !redis.IsTryAgainError(err):
			failed, failure = leader.tag, err
		}
		// The leader goes last: once it is finished, its list may be reused.
		for folded, k := leader.folded, len(leader.folded)-1; k >= 0; k-- {
			folded[k].mayHaveRun = mayHaveRun
			store.finish(folded[k], err)
		}
	}
	return failed, failure
}

// clockFor is 0 for a script that is to read TIME. On a busy shard, only the
// first of a pipeline's fixed windows does: the rest are told the last reading
// plus the time since, which spares Redis a call in each. That runs at
// most a round trip behind, so it never opens a window early.
func (s *shard) clockFor(j *job, position int, uptime algorithms.Micros) algorithms.Micros {
	switch store := s.topology.store; {
	case store.options.Clock != nil:
		return store.Now()
	case position > 0 && j.script == plainScript && s.timedAt != 0 && uptime-s.timedAt < algorithms.For(busyWithin):
		return s.startedAt + uptime
	}
	return 0
}

// resend handles the replies that say where or how to ask instead. The script has not run.
func (s *shard) resend(leader *job, err error) bool {
	target := s
	movedTo, moved := redis.IsMovedError(err)
	askAt, ask := redis.IsAskError(err)
	switch {
	case leader.redirects >= maxRedirects:
		return false
	case (moved || ask) && s.topology.cluster != nil:
		target = s.topology.at(s.resolve(movedTo + askAt))
		if moved {
			s.topology.reload()
		}
	case !redis.HasErrorPrefix(err, "NOSCRIPT"):
		return false
	}
	for _, j := range slices.Clone(leader.folded) {
		j.redirects++
		j.asking, j.withSource = ask || j.asking && !moved, j.withSource || !moved && !ask
		if err := target.enqueue(j); err != nil {
			s.topology.store.finish(j, err)
		}
	}
	return true
}

// resolve completes a redirect's address, whose empty host means this shard's.
func (s *shard) resolve(addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	if host == "" {
		host, _, _ = net.SplitHostPort(s.name)
	}
	return net.JoinHostPort(host, port)
}
