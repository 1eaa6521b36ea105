package dropin

import (
	"cmp"
	_ "embed"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/model"
	"github.com/prometheus/statsd_exporter/pkg/mapper"

	"github.com/ratelimitd/ratelimitd/internal/daemon"
	"github.com/ratelimitd/ratelimitd/internal/telemetry"
)

//go:embed mapping.yaml
var defaultMapping string

const seriesHelp = "As in envoyproxy/ratelimit."

// exporter serves the statistics to Prometheus, under the names and labels that a mapping gives them.
type exporter struct {
	addr, path string
	mapper     *mapper.MetricMapper
}

// exporter is nil if Prometheus is off.
func (e *environment) exporter() *exporter {
	if !e.flag("USE_PROMETHEUS", false) || e.flag("DISABLE_STATS", false) {
		return nil
	}
	x := &exporter{
		addr: e.text("PROMETHEUS_ADDR", ":9090"), path: e.text("PROMETHEUS_PATH", "/metrics"),
		// The mapper needs a logger, but logs only advice on the file's style.
		mapper: &mapper.MetricMapper{Logger: slog.New(slog.DiscardHandler)},
	}
	if file := e.text("PROMETHEUS_MAPPER_YAML", ""); file != "" {
		err := x.mapper.InitFromFile(file)
		if err == nil {
			return x
		}
		e.warn("PROMETHEUS_MAPPER_YAML cannot be used, so the series have their default names: %v", err)
	}
	mapping := defaultMapping
	if e.flag("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", false) {
		mapping = strings.Replace(mapping, "scale: 0.001", "scale: 1", 1)
	}
	if err := x.mapper.InitFromYAMLString(mapping); err != nil {
		e.fail("read the default mapping of statistics: %w", err)
	}
	return x
}

func (x *exporter) attach(d *daemon.Daemon, stats *stats) error {
	if timing, isKept := x.seriesOf(responseTimeName, mapper.MetricTypeObserver); isKept {
		times := x.newDistribution(timing)
		if err := d.Metrics.Registry.Register(times); err != nil {
			return fmt.Errorf("the series that PROMETHEUS_MAPPER_YAML gives to response times: %w", err)
		}
		d.Limiter.Observers = append(d.Limiter.Observers, responseTimer(func(milliseconds float64) { times.Observe(milliseconds * timing.scale) }))
	}
	d.Metrics.Registry.MustRegister(telemetry.Collector(func(out chan<- prometheus.Metric) { x.collect(stats.counters(), out) }))
	mux := http.NewServeMux()
	mux.Handle("/"+strings.TrimPrefix(x.path, "/"), d.MetricsHandler())
	d.AddHTTP("prometheus", x.addr, nil, mux)
	return nil
}

// series is where the mapping puts a statistic.
type series struct {
	name    string
	labels  prometheus.Labels
	scale   float64
	mapping *mapper.MetricMapping
}

func (x *exporter) seriesOf(statistic string, kind mapper.MetricType) (s series, isKept bool) {
	mapping, labels, isMapped := x.mapper.GetMapping(statistic, kind)
	if !isMapped {
		mapping = &mapper.MetricMapping{Name: statistic}
	}
	s = series{name: mapper.EscapeMetricName(mapping.Name), labels: labels, scale: 1, mapping: mapping}
	if mapping.Scale.Set {
		s.scale = mapping.Scale.Val
	}
	return s, mapping.Action != mapper.ActionTypeDrop && s.name != ""
}

// distribution is a histogram or a summary.
type distribution interface {
	prometheus.Collector
	prometheus.Observer
}

func (x *exporter) newDistribution(s series) distribution {
	defaults := x.mapper.Defaults
	if cmp.Or(s.mapping.ObserverType, defaults.ObserverType) == mapper.ObserverTypeHistogram {
		options := cmp.Or(s.mapping.HistogramOptions, &defaults.HistogramOptions)
		// The library panics at buckets that are out of order.
		buckets := slices.Compact(slices.Sorted(slices.Values(options.Buckets)))
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: s.name, Help: seriesHelp, ConstLabels: s.labels, Buckets: buckets})
	}
	objectives := map[float64]float64{}
	for _, objective := range cmp.Or(s.mapping.SummaryOptions, &defaults.SummaryOptions).Quantiles {
		objectives[objective.Quantile] = objective.Error
	}
	return prometheus.NewSummary(prometheus.SummaryOpts{Name: s.name, Help: seriesHelp, ConstLabels: s.labels, Objectives: objectives})
}

// collect sums the counters that the mapping puts in one series.
func (x *exporter) collect(counters []counter, out chan<- prometheus.Metric) {
	type identity struct {
		name   string
		labels uint64
	}
	found := map[identity]series{}
	sums := map[identity]float64{}
	for _, c := range counters {
		if s, isKept := x.seriesOf(c.name, mapper.MetricTypeCounter); isKept {
			id := identity{s.name, model.LabelsToSignature(s.labels)}
			found[id] = s
			sums[id] += c.value * s.scale
		}
	}
	for id, s := range found {
		// A label that Prometheus reserves costs only its own series.
		metric, err := prometheus.NewConstMetric(prometheus.NewDesc(s.name, seriesHelp, nil, s.labels), prometheus.CounterValue, sums[id])
		if err == nil {
			out <- metric
		}
	}
}
