package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

func (s *shard) admits(patience time.Duration) error {
	if s.down.Load() {
		return errDown
	}
	if at := algorithms.Micros(s.sentAt.Load()); at != 0 && (s.topology.store.uptime()-at).Duration() > max(patience, stuckAfter) {
		return errTooSlow
	}
	return nil
}

// recover holds the breaker open for as long as the shard refuses a write. It
// reports false if the shard is no longer needed.
func (s *shard) recover(tag descriptor.Tag) bool {
	store := s.topology.store
	attempt := func() error {
		s.topology.reload()
		ctx, cancel := context.WithTimeout(store.life, store.options.Timeout/2)
		defer cancel()
		return probe(ctx, s.client, store.probeKey(tag))
	}
	s.trip()
	err := attempt()
	if err != nil && store.life.Err() == nil {
		store.options.Logger.Warn("Redis shard is down; on_store_failure decides", "shard", s.name, "error", err)
		defer func() {
			if now, err := store.route(tag); err == nil && store.life.Err() == nil {
				store.options.Logger.Info("Redis shard is back", "shard", s.name, "served_by", now.name)
			}
		}()
	}
	for ; err != nil; err = attempt() {
		if now, _ := store.route(tag); !store.pause() || now != nil && now != s {
			return false
		}
	}
	s.down.Store(false)
	return true
}

// trip opens the breaker and turns away what is queued.
func (s *shard) trip() {
	s.mutex.Lock()
	s.down.Store(true)
	waiting := s.queue
	s.queue = nil
	s.mutex.Unlock()
	for _, j := range waiting {
		s.topology.store.finish(j, errDown)
	}
}

func (r *Redis) probeKey(tag descriptor.Tag) string { return r.namedKey(tag, "probe") }

// probe writes from a script, which a replica, a full server or a cluster that is down will not do.
func probe(ctx context.Context, client redis.Scripter, key string) error {
	err := client.Eval(ctx, `return redis.call('SET', KEYS[1], redis.call('TIME')[1], 'EX', 1)`, []string{key}).Err()
	if _, migrating := redis.IsAskError(err); migrating {
		return nil
	}
	return err
}
