package dropin

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/daemon"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// Run serves as envoyproxy/ratelimit would in that environment. That program reads no arguments.
func Run(ctx context.Context, environ []string, log io.Writer, arguments ...string) error {
	e := newEnvironment(environ)
	settings := e.settings(log)
	stats := newStats(e.number("NEAR_LIMIT_RATIO", "0.8"))
	statsd := e.statsd()
	exporter := e.exporter()
	httpAddr, debugAddr := e.address("HOST", "PORT", "8080"), e.address("DEBUG_HOST", "DEBUG_PORT", "6070")
	needsRules, needsRedis := e.flag("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", false), e.flag("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", false)
	if err := e.err(); err != nil {
		return err
	}
	logWhatIsIgnored(settings.Logger, e, arguments)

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
	if exporter != nil {
		if err := exporter.attach(d, stats); err != nil {
			return err
		}
	}
	if statsd != nil {
		stop := statsd.attach(ctx, d, stats, settings.Logger)
		defer stop()
	}
	return d.Run(ctx)
}

func logWhatIsIgnored(logger *slog.Logger, e *environment, arguments []string) {
	if len(arguments) > 0 {
		logger.Warn("the arguments are ignored, as by envoyproxy/ratelimit", "count", len(arguments), "flags", strings.Join(flagNames(arguments), " "))
	}
	if ignored := e.ignored(); len(ignored) > 0 {
		logger.Warn("these settings have no effect in ratelimitd", "settings", strings.Join(ignored, " "))
	}
	for _, warning := range e.warnings {
		logger.Warn(warning)
	}
}

// flagNames leaves out the values, which may be secret.
func flagNames(arguments []string) (names []string) {
	for _, argument := range arguments {
		if name, _, _ := strings.Cut(argument, "="); strings.HasPrefix(name, "--") {
			names = append(names, name)
		}
	}
	return names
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
			fmt.Fprintf(w, "%s: unit=%s requests_per_unit=%.0f, shadow_mode: %t, quota_mode: %t\n",
				ruleName(name, limit.Node), unit, limit.Meter.Limit, limit.Node.Shadow, limit.Node.Quota)
		}
	}
}
