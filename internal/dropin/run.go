package dropin

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/daemon"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// Run serves as envoyproxy/ratelimit would in that environment.
func Run(ctx context.Context, environ []string, log io.Writer) error {
	e := newEnvironment(environ)
	settings, stats, statsd := e.settings(log), newStats(e), e.statsd()
	httpAddr, debugAddr := e.address("HOST", "PORT", "8080"), e.address("DEBUG_HOST", "DEBUG_PORT", "6070")
	needsRules, needsRedis := e.flag("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", false), e.flag("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", false)
	usePrometheus, metricsPath := e.flag("USE_PROMETHEUS", false) && !e.flag("DISABLE_STATS", false), e.text("PROMETHEUS_PATH", "/metrics")
	if err := e.err(); err != nil {
		return err
	}
	if ignored := e.ignored(); len(ignored) > 0 {
		settings.Logger.Warn("these settings have no effect in ratelimitd", "settings", strings.Join(ignored, " "))
	}
	if e.text("PROMETHEUS_MAPPER_YAML", "") != "" {
		settings.Logger.Warn("PROMETHEUS_MAPPER_YAML is not read: series have the default names, and response times are in milliseconds as with Envoy Gateway's mapping")
	}

	d, err := daemon.New(ctx, settings)
	if err != nil {
		return err
	}
	d.Limiter.Observers = append(d.Limiter.Observers, stats)
	d.OnLoad = append(d.OnLoad, stats.loaded)
	d.Conditions = append(d.Conditions, func() bool {
		return (!needsRules || len(d.Limiter.Rules().Domains) > 0) &&
			(!needsRedis || slices.ContainsFunc(d.Accounts.Store.Health().Shards, func(shard store.ShardHealth) bool { return shard.Up }))
	})
	d.AddHTTP("http", httpAddr, nil, publicRoutes(d))
	d.AddHTTP("debug", debugAddr, nil, debugRoutes(d, stats))
	if usePrometheus {
		stats.register(d.Metrics.Registry)
		mux := http.NewServeMux()
		mux.Handle("/"+strings.TrimPrefix(metricsPath, "/"), d.MetricsHandler())
		d.AddHTTP("prometheus", e.text("PROMETHEUS_ADDR", ":9090"), nil, mux)
	}
	if statsd != nil {
		defer statsd.start(ctx, stats, settings.Logger)()
	}
	return d.Run(ctx)
}

func publicRoutes(d *daemon.Daemon) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/json", d.Service.ServeJSON)
	mux.HandleFunc("/healthcheck", func(w http.ResponseWriter, _ *http.Request) {
		if !d.Ready() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, "OK")
	})
	return mux
}

// debugRoutes are open to the whole network, so they only read.
func debugRoutes(d *daemon.Daemon, stats *stats) http.Handler {
	mux := http.NewServeMux()
	text := func(route string, write func(io.Writer)) {
		mux.HandleFunc("GET "+route, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			write(w)
		})
	}
	text("/{$}", func(w io.Writer) { fmt.Fprint(w, "/rlconfig: the loaded rules\n/stats: counters\n") })
	text("/rlconfig", func(w io.Writer) { writeRules(w, d.Limiter.Rules()) })
	text("/stats", func(w io.Writer) {
		for _, counter := range stats.counters() {
			fmt.Fprintf(w, "%s: %.0f\n", counter.name, counter.value)
		}
	})
	return mux
}

func writeRules(w io.Writer, set *rules.Set) {
	for _, name := range set.Names() {
		for limit := range set.Domains[name].Limits() {
			unit := strings.ToUpper(limit.Period.Unit.String())
			if unit == "" {
				unit = "UNKNOWN"
			}
			fmt.Fprintf(w, "%s.%s: unit=%s requests_per_unit=%.0f, shadow_mode: %t, quota_mode: %t\n",
				name, strings.Join(statPath(limit.Node, nil), "."), unit, limit.Meter.Limit, limit.Node.Shadow, limit.Node.Quota)
		}
	}
}
