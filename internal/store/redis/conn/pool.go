// Package conn carries requests to the right Redis primary and their replies
// back. It follows the cluster's layout, sends requests in pipelines, and stops
// waiting on a shard that is down. It knows nothing of what the requests mean,
// and it never sends one again that may have run.
package conn

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// retryInterval paces the attempts to connect, and the probes of a shard that is not up.
const retryInterval = 50 * time.Millisecond

// Options say how to reach Redis.
type Options struct {
	URL string
	// PasswordFile is read again for each new connection.
	PasswordFile string
	// TLS has the roots and the client certificate for a rediss:// URL.
	TLS     *tls.Config
	Timeout time.Duration
	Logger  *slog.Logger
	// OnRoundTrip, if set, is told how long each pipeline took.
	OnRoundTrip func(time.Duration)
	// Clock, if set, is used in place of Redis's TIME.
	Clock func() time.Time
	// ProbeKey names keys that may be overwritten. Together they must cover every hash slot.
	ProbeKey func(number int) string
}

// Pool is the connections to one Redis: a server, a cluster, or Sentinel's primary.
type Pool struct {
	options  Options
	endpoint endpoint

	// layout is nil until Redis has answered once.
	layout atomic.Pointer[layout]
	// layoutInDoubt asks for the cluster's layout to be read again.
	layoutInDoubt chan struct{}
	mutex         sync.Mutex
	shards        map[string]*shard

	// started has a monotonic reading, and startedAt is the same instant in Unix microseconds on Redis's clock.
	started   time.Time
	startedAt atomic.Int64

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Open fails if Redis turns us away. If Redis only cannot be reached, the pool starts without it and keeps trying.
func Open(ctx context.Context, options Options) (*Pool, error) {
	endpoint, err := parseEndpoint(options)
	if err != nil {
		return nil, err
	}
	p := &Pool{
		options:       options,
		endpoint:      endpoint,
		layoutInDoubt: make(chan struct{}, 1),
		shards:        map[string]*shard{},
		started:       time.Now(),
	}
	p.startedAt.Store(p.started.UnixMicro())
	p.life, p.stop = context.WithCancel(context.WithoutCancel(ctx))

	err = p.connect(ctx)
	if isRefusal(err) {
		p.Close()
		return nil, fmt.Errorf("connect to Redis at %s: %w", endpoint.name, err)
	}
	if err != nil {
		options.Logger.Warn("Redis is unreachable; on_store_failure decides until it answers", "redis", endpoint.name, "error", err)
	}
	p.workers.Go(func() {
		p.keepConnecting()
		p.followLayout()
	})
	return p, nil
}

func (p *Pool) keepConnecting() {
	hasLoggedRefusal := false
	for p.layout.Load() == nil && p.pause(retryInterval) {
		err := p.connect(p.life)
		if isRefusal(err) && !hasLoggedRefusal {
			hasLoggedRefusal = true
			p.options.Logger.Error("Redis turns this replica away; on_store_failure decides", "redis", p.endpoint.name, "error", err)
		}
	}
}

// pause reports whether the pool is still open afterwards.
func (p *Pool) pause(length time.Duration) bool {
	select {
	case <-p.life.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// Now is the time on Redis's clock, in Unix microseconds. Until Redis has answered, it is this machine's.
func (p *Pool) Now() int64 {
	if p.options.Clock != nil {
		return p.options.Clock().UnixMicro()
	}
	return p.startedAt.Load() + p.uptime().Microseconds()
}

func (p *Pool) uptime() time.Duration { return time.Since(p.started) }

// IsSinglePrimary reports whether one server is known to hold every key.
func (p *Pool) IsSinglePrimary() bool {
	current := p.layout.Load()
	return current != nil && !current.isCluster
}

// TakesWrites reports whether the hash slot's shard is up and not stuck.
func (p *Pool) TakesWrites(slot HashSlot) bool {
	s, err := p.route(slot)
	return err == nil && s.admits(true, 0) == nil
}

// ShardHealth is the state of one primary.
type ShardHealth struct {
	Name     string
	Up, Slow bool
}

// Health describes each primary that holds hash slots.
func (p *Pool) Health() []ShardHealth {
	current := p.layout.Load()
	if current == nil {
		return []ShardHealth{{Name: p.endpoint.name}}
	}
	var all []ShardHealth
	for _, s := range current.primaries {
		all = append(all, ShardHealth{Name: s.name, Up: s.state() == up, Slow: s.isSlow.Load()})
	}
	return all
}

// Close fails the requests that still wait.
func (p *Pool) Close() {
	p.mutex.Lock()
	p.stop()
	for _, s := range p.shards {
		_ = s.client.Close() // This ends a pipeline that is waiting for its answer.
	}
	p.mutex.Unlock()
	p.workers.Wait()
}

// TookLastWrite reports whether the hash slot's shard took the last write that it was sent.
func (p *Pool) TookLastWrite(slot HashSlot) bool {
	s, err := p.route(slot)
	return err == nil && s.state() == up
}
