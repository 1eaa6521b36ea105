package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

const (
	censusEvery = algorithms.Second / 4
	censusLasts = 3 * censusEvery
	// censusComplete is a member of the set once every record has been counted. No domain is empty.
	censusComplete = ""
)

// census knows which domains have ever had a record, so that calls in the
// others need not look for one. Whenever it is in doubt, they look.
type census struct {
	domains sync.Map     // name → whether the set in Redis was seen to hold it
	takenAt atomic.Int64 // on the store's clock
}

func (r *Redis) censusKey() string { return r.namedKey(0, "domains") }

// MayHaveRecords implements Store.
func (r *Redis) MayHaveRecords(domain string, now algorithms.Micros) bool {
	_, has := r.census.domains.Load(domain)
	age := now - algorithms.Micros(r.census.takenAt.Load())
	return has || max(age, -age) >= censusLasts
}

// enrol must succeed before a domain's first record is written.
func (r *Redis) enrol(ctx context.Context, domains ...string) error {
	domains = slices.DeleteFunc(domains, func(domain string) bool { enrolled, _ := r.census.domains.Load(domain); return enrolled == true })
	if len(domains) == 0 {
		return nil
	}
	err := r.topology.Load().client.SAdd(ctx, r.censusKey(), domains).Err()
	for _, domain := range domains {
		r.census.domains.Store(domain, err == nil)
	}
	return err
}

// keepCensus reads the set, and puts back what a failover or a flush took from it.
func (r *Redis) keepCensus() {
	for pauses := 0; r.pause(); pauses++ {
		if r.topology.Load() != nil && pauses%int(censusEvery.Duration()/upkeepInterval) == 0 {
			_ = r.takeCensus(r.life) // a census that fails lapses, which is safe
		}
	}
}

func (r *Redis) takeCensus(ctx context.Context) error {
	now := r.Now()
	members, err := r.topology.Load().client.SMembersMap(ctx, r.censusKey()).Result()
	if err != nil {
		return err
	}
	_, complete := members[censusComplete]
	known := map[string]struct{}{censusComplete: {}}
	for domain := range r.census.domains.Range {
		known[domain.(string)] = struct{}{}
	}
	for cursor := ""; !complete; complete = cursor == "" {
		var page []*Record
		if page, cursor, err = r.Records(ctx, cursor, 1000); err != nil {
			return err
		}
		for _, record := range page {
			known[record.Subject.Domain] = struct{}{}
		}
	}
	maps.Copy(known, members)
	for domain := range known {
		_, enrolled := members[domain]
		r.census.domains.Store(domain, enrolled)
	}
	if err = r.enrol(ctx, slices.Collect(maps.Keys(known))...); err == nil {
		r.census.takenAt.Store(int64(now))
	}
	return err
}
