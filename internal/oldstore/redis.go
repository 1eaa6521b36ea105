package store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

// Defaults of RedisOptions.
const (
	DefaultRedisPrefix  = "rl:"
	DefaultRedisTimeout = 500 * time.Millisecond
)

// upkeepInterval paces reconnecting, probing, writing back and returning leases.
const upkeepInterval = 50 * time.Millisecond

// RedisOptions says how to reach Redis.
type RedisOptions struct {
	URL          string
	PasswordFile string      // read again for each new connection
	TLS          *tls.Config // roots and client certificate for a rediss:// URL
	Prefix       string
	Timeout      time.Duration
	Logger       *slog.Logger
	// OnRoundTrip, if set, is told how long each pipeline took.
	OnRoundTrip func(time.Duration)
	// Clock, if set, is used in place of Redis's TIME.
	Clock func() time.Time
}

// Redis is the store that replicas share.
type Redis struct {
	options  RedisOptions
	endpoint endpoint
	topology atomic.Pointer[topology] // nil until Redis has answered once

	started   time.Time
	startedAt atomic.Int64 // the same instant on Redis's clock

	seen    *table[sighting]
	records *table[*Record]
	census  census
	ledger  ledger
	leases  leases

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// OpenRedis fails if Redis turns us away. If it only cannot be reached, the
// store starts without it and keeps trying.
func OpenRedis(ctx context.Context, options RedisOptions) (*Redis, error) {
	if strings.ContainsAny(options.Prefix, "{}") {
		return nil, errors.New("the Redis key prefix must not hold { or }, which would pick the cluster slot")
	}
	endpoint, err := parseEndpoint(options)
	if err != nil {
		return nil, err
	}
	r := &Redis{
		options: options, endpoint: endpoint, started: time.Now(),
		seen: newTable[sighting](seenCounters), records: newTable[*Record](seenRecords),
	}
	r.startedAt.Store(int64(algorithms.At(r.started)))
	r.life, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := r.connect(ctx); isRefusal(err) {
		r.stop()
		return nil, fmt.Errorf("connect to Redis at %s: %w", endpoint.name, err)
	} else if err != nil {
		options.Logger.Warn("Redis is unreachable; on_store_failure decides until it answers", "redis", endpoint.name, "error", err)
	}
	r.workers.Go(r.keepUp)
	r.workers.Go(r.keepCensus)
	return r, nil
}

func (r *Redis) keepUp() {
	for refused := false; r.pause(); {
		if r.topology.Load() != nil {
			r.returnLeases(r.Now())
			r.writeBack(r.life)
		} else if err := r.connect(r.life); isRefusal(err) && !refused {
			refused = true
			r.options.Logger.Error("Redis turns this replica away; on_store_failure decides", "redis", r.endpoint.name, "error", err)
		}
	}
}

// pause waits for one upkeepInterval and reports whether the store is still open.
func (r *Redis) pause() bool {
	select {
	case <-r.life.Done():
		return false
	case <-time.After(upkeepInterval):
		return true
	}
}

// Now implements Store. It follows the time in Redis's replies.
func (r *Redis) Now() algorithms.Micros {
	if r.options.Clock != nil {
		return algorithms.At(r.options.Clock())
	}
	return algorithms.Micros(r.startedAt.Load()) + r.uptime()
}

func (r *Redis) uptime() algorithms.Micros { return algorithms.For(time.Since(r.started)) }

// Health implements Store.
func (r *Redis) Health() []ShardHealth {
	if topology := r.topology.Load(); topology != nil {
		return topology.health()
	}
	return []ShardHealth{{Name: r.endpoint.name}}
}

// Close implements Store.
func (r *Redis) Close(ctx context.Context) error {
	for settled := false; !settled; {
		idle := r.ledger.unsettled() == 0 // so no renewal can still add to a lease
		r.returnLeases(math.MaxInt64)
		r.writeBack(ctx)
		settled = idle && r.ledger.unsettled() == 0 || ctx.Err() != nil || !r.pause()
	}
	if owed := r.ledger.unsettled(); owed > 0 {
		r.options.Logger.Warn("stopping with usage that Redis has not taken back", "counters", owed)
	}
	r.stop()
	r.workers.Wait()
	if topology := r.topology.Load(); topology != nil {
		return topology.close()
	}
	return nil
}
