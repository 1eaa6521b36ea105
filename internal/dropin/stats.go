package dropin

import (
	"cmp"
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
	"github.com/ratelimitd/ratelimitd/internal/telemetry"
)

const (
	// maxTrafficStats bounds the statistics that are named after what calls hold.
	maxTrafficStats = 10_000
	maxTimings      = 1000 // kept between flushes to StatsD
	method          = "ShouldRateLimit"
)

// The counters of one rule. They count cost, not calls.
const (
	totalHits = iota
	withinLimit
	nearLimit
	overLimit
	shadowMode
	ruleCounters
)

var ruleCounterNames = [ruleCounters]string{"total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode"}

type ruleStats struct {
	path   []string // the domain, then key_value for each level
	counts [ruleCounters]float64
}

// stats is a limiter.Observer that keeps the incumbent's statistics.
type stats struct {
	nearRatio    float64
	timeScale    float64
	responseTime *prometheus.HistogramVec

	mutex                                                             sync.Mutex
	byName                                                            map[string]*ruleStats
	byNode                                                            map[*rules.Node]*ruleStats // for nodes whose name never varies
	fromTraffic                                                       int
	timings                                                           []float64
	timedCalls                                                        int
	requests, redisErrors, serviceErrors, loads, loadErrors, shadowed float64
}

func newStats(e *environment) *stats {
	s := &stats{nearRatio: e.number("NEAR_LIMIT_RATIO", "0.8"), timeScale: 1, byName: map[string]*ruleStats{}}
	if e.flag("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", false) || e.text("PROMETHEUS_MAPPER_YAML", "") != "" {
		s.timeScale = 1000
	}
	s.responseTime = prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "ratelimit_service_response_time_seconds", Help: "Time to answer."}, []string{"grpc_method"})
	return s
}

var (
	ipv4       = regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}\b`)
	separators = strings.NewReplacer(":", "_", "|", "_")
)

// statPath names a node as the incumbent does. asked is nil for the name in the rules alone.
func statPath(leaf *rules.Node, asked descriptor.Descriptor) (path []string) {
	entries := asked
	if nodes := leaf.Path(); nodes != nil {
		entries = nil
		for i, node := range nodes {
			if entries = append(entries, node.Entry); asked != nil && !node.SharesThreshold && (leaf.DetailedMetric || node.ValueToMetric) {
				entries[i] = asked[i]
			}
		}
	}
	for _, entry := range entries {
		if path = append(path, entry.Key); entry.Value != "" {
			path[len(path)-1] += "_" + entry.Value
		}
	}
	return path
}

func (s *stats) named(domain string, path []string, fromTraffic bool) *ruleStats {
	path = append([]string{domain}, path...)
	for i, part := range path {
		part = separators.Replace(descriptor.Printable(part))
		path[i] = ipv4.ReplaceAllStringFunc(part, func(address string) string { return strings.ReplaceAll(address, ".", "_") })
	}
	name := strings.Join(path, ".")
	if s.byName[name] == nil && (!fromTraffic || s.fromTraffic < maxTrafficStats) {
		if s.byName[name] = (&ruleStats{path: path}); fromTraffic {
			s.fromTraffic++
		}
	}
	return s.byName[name]
}

func (s *stats) of(domain string, node *rules.Node, asked descriptor.Descriptor) *ruleStats {
	if node.ShowsValues || node.Parent == nil {
		if found := s.named(domain, statPath(node, asked), true); found != nil {
			return found
		}
		if node.Parent == nil {
			return s.named(domain, []string{"override"}, false)
		}
	}
	if s.byNode[node] == nil {
		s.byNode[node] = s.named(domain, statPath(node, nil), false)
	}
	return s.byNode[node]
}

func (s *stats) loaded(_ *rules.Set, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if err != nil {
		s.loadErrors++
		return
	}
	s.loads++
	s.byNode = map[*rules.Node]*ruleStats{}
}

// Observe implements limiter.Observer.
func (s *stats) Observe(_ context.Context, event limiter.Event) {
	s.responseTime.WithLabelValues(method).Observe(event.Took.Seconds() * s.timeScale)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.requests, s.timedCalls = s.requests+1, s.timedCalls+1; len(s.timings) < maxTimings {
		s.timings = append(s.timings, event.Took.Seconds()*1000)
	}
	v := event.Verdict
	switch {
	case errors.Is(event.Err, store.ErrUnavailable):
		s.redisErrors++
		return
	case event.Err != nil:
		s.serviceErrors++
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

// add splits the cost into the parts that lie near and over the limit.
func (r *ruleStats) add(check *limiter.Check, nearRatio float64) {
	before, after := math.Ceil(check.Used), math.Ceil(check.Used)+check.Cost
	over := max(0, after-max(before, check.Capacity))
	r.counts[totalHits] += check.Cost
	r.counts[nearLimit] += max(0, min(after, check.Capacity)-max(before, math.Floor(check.Capacity*nearRatio)))
	if r.counts[overLimit] += over; over == 0 {
		r.counts[withinLimit] += check.Cost
	} else if check.Limit.Node.Shadow {
		r.counts[shadowMode] += over
	}
}

// counter is one statistic, under its StatsD name and its Prometheus series.
type counter struct {
	name, series string
	labels       [][2]string
	value        float64
}

func (s *stats) counters() []counter {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	const failures = "ratelimit_service_should_rate_limit_error"
	all := []counter{
		{"ratelimit_server." + method + ".total_requests", "ratelimit_service_total_requests", [][2]string{{"grpc_method", method}}, s.requests},
		{"ratelimit.service.call.should_rate_limit.redis_error", failures, [][2]string{{"err_type", "redis_error"}}, s.redisErrors},
		{"ratelimit.service.call.should_rate_limit.service_error", failures, [][2]string{{"err_type", "service_error"}}, s.serviceErrors},
		{"ratelimit.service.config_load_success", "ratelimit_service_config_load_success", nil, s.loads},
		{"ratelimit.service.config_load_error", "ratelimit_service_config_load_error", nil, s.loadErrors},
		{"ratelimit.service.global_shadow_mode", "ratelimit_service_global_shadow_mode", nil, s.shadowed},
	}
	for name, rule := range s.byName {
		labels := [][2]string{{"domain", rule.path[0]}, {"key1", rule.path[1]}}
		if len(rule.path) > 2 {
			labels = append(labels, [2]string{"key2", rule.path[2]})
		}
		for i, kind := range ruleCounterNames {
			all = append(all, counter{"ratelimit.service.rate_limit." + name + "." + kind, "ratelimit_service_rate_limit_" + kind, labels, rule.counts[i]})
		}
	}
	slices.SortFunc(all, func(a, b counter) int { return cmp.Compare(a.name, b.name) })
	return all
}

// register folds the levels below key2 together, as the incumbent's mapping does.
func (s *stats) register(registry *prometheus.Registry) {
	registry.MustRegister(s.responseTime, telemetry.Collector(func(out chan<- prometheus.Metric) {
		type series struct {
			name   string
			labels [3][2]string
		}
		sums := map[series]float64{}
		for _, c := range s.counters() {
			key := series{name: c.series}
			copy(key.labels[:], c.labels)
			sums[key] += c.value
		}
		for key, sum := range sums {
			labels := prometheus.Labels{}
			for _, label := range key.labels {
				labels[label[0]] = label[1]
			}
			delete(labels, "")
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(key.name, "As in envoyproxy/ratelimit.", nil, labels), prometheus.CounterValue, sum)
		}
	}))
}
