package dropin

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

const (
	// maxTrafficStats bounds the rules' statistics that are named after what calls hold.
	maxTrafficStats   = 10_000
	maxUnknownDomains = 100

	rulePrefix       = "ratelimit.service.rate_limit."
	responseTimeName = "ratelimit_server.ShouldRateLimit.response_time"
)

// ruleStats count cost, not calls.
type ruleStats struct {
	total, within, near, over, shadowed float64
}

// stats is a limiter.Observer that keeps the incumbent's counters.
type stats struct {
	nearRatio float32 // The incumbent's threshold is rounded at this precision.

	mutex          sync.Mutex
	byName         map[string]*ruleStats
	byNode         map[*rules.Node]*ruleStats // for nodes whose name never varies
	fromTraffic    int
	unknownDomains map[string]float64

	requests, redisErrors, serviceErrors, loads, loadErrors, shadowed float64
}

func newStats(nearRatio float64) *stats {
	return &stats{
		nearRatio: float32(nearRatio), byName: map[string]*ruleStats{},
		byNode: map[*rules.Node]*ruleStats{}, unknownDomains: map[string]float64{},
	}
}

func (s *stats) named(name string) *ruleStats {
	name = sanitize(name)
	if s.byName[name] == nil {
		s.byName[name] = &ruleStats{}
	}
	return s.byName[name]
}

// namedByTraffic is nil once there are too many such names.
func (s *stats) namedByTraffic(name string) *ruleStats {
	name = sanitize(name)
	if s.byName[name] == nil && name != "" && s.fromTraffic < maxTrafficStats {
		s.byName[name] = &ruleStats{}
		s.fromTraffic++
	}
	return s.byName[name]
}

func (s *stats) of(domain string, node *rules.Node, asked descriptor.Descriptor) *ruleStats {
	isOverride := node.Parent == nil
	if node.ShowsValues || isOverride {
		if found := s.namedByTraffic(trafficName(domain, node, asked)); found != nil {
			return found
		}
	}
	if isOverride {
		return s.named(domain + ".override")
	}
	if s.byNode[node] == nil {
		s.byNode[node] = s.named(ruleName(domain, node))
	}
	return s.byNode[node]
}

func (s *stats) loaded(set *rules.Set, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if set != nil {
		clear(s.byNode)
	}
	if err != nil {
		s.loadErrors++
		return
	}
	s.loads++
}

// Observe implements limiter.Observer.
func (s *stats) Observe(_ context.Context, event limiter.Event) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.requests++
	v := event.Verdict
	switch {
	case errors.Is(event.Err, store.ErrUnavailable):
		s.redisErrors++
		return
	case event.Err != nil:
		s.serviceErrors++
		return
	case v.Domain == nil:
		s.countUnknownDomain(event.Call)
		return
	case v.Shadowed:
		s.shadowed++
	}
	for i := range v.Statuses {
		if check := v.Statuses[i].Binding; check != nil && !check.IsRefund {
			s.of(v.Domain.Name, check.Limit.Node, event.Call.Items[i].Descriptor).add(check, s.nearRatio)
		}
	}
}

func (s *stats) countUnknownDomain(call *limiter.Call) {
	// The copy lets go of the call's buffer, which may be large.
	name := strings.Clone(sanitize(descriptor.Printable(call.Domain)))
	if s.unknownDomains[name] > 0 || len(s.unknownDomains) < maxUnknownDomains {
		s.unknownDomains[name] += float64(len(call.Items))
	}
}

// add splits the cost into the parts that lie near and over the limit.
func (r *ruleStats) add(check *limiter.Check, nearRatio float32) {
	before := math.Ceil(check.Used)
	after := before + check.Cost
	nearFrom := math.Floor(float64(float32(check.Capacity) * nearRatio))
	over := max(0, after-max(before, check.Capacity))
	r.total += check.Cost
	r.near += max(0, min(after, check.Capacity)-max(before, nearFrom))
	r.over += over
	if over == 0 {
		r.within += check.Cost
	} else if check.Limit.Node.Shadow {
		r.shadowed += over
	}
}

// counter is one statistic, under its StatsD name.
type counter struct {
	name  string
	value float64
}

// counters lists them all by name.
func (s *stats) counters() []counter {
	all := s.snapshot()
	slices.SortFunc(all, func(a, b counter) int { return cmp.Compare(a.name, b.name) })
	return all
}

func (s *stats) snapshot() []counter {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	all := []counter{
		{"ratelimit_server.ShouldRateLimit.total_requests", s.requests},
		{"ratelimit.service.call.should_rate_limit.redis_error", s.redisErrors},
		{"ratelimit.service.call.should_rate_limit.service_error", s.serviceErrors},
		{"ratelimit.service.config_load_success", s.loads},
		{"ratelimit.service.config_load_error", s.loadErrors},
		{"ratelimit.service.global_shadow_mode", s.shadowed},
	}
	for name, rule := range s.byName {
		all = append(all,
			counter{rulePrefix + name + ".total_hits", rule.total},
			counter{rulePrefix + name + ".within_limit", rule.within},
			counter{rulePrefix + name + ".near_limit", rule.near},
			counter{rulePrefix + name + ".over_limit", rule.over},
			counter{rulePrefix + name + ".shadow_mode", rule.shadowed},
		)
	}
	for name, count := range s.unknownDomains {
		all = append(all, counter{rulePrefix + name + ".domain_not_found", count})
	}
	return all
}

// responseTimer is a limiter.Observer that passes on how many milliseconds each call took.
type responseTimer func(milliseconds float64)

// Observe implements limiter.Observer.
func (record responseTimer) Observe(_ context.Context, event limiter.Event) {
	record(event.Took.Seconds() * 1000)
}
