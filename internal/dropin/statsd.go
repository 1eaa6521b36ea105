package dropin

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	gostats "github.com/lyft/gostats"

	"github.com/ratelimitd/ratelimitd/internal/daemon"
)

// lastPushFor bounds how long a server that does not answer can hold up the exit.
const lastPushFor = time.Second

// statsdClient speaks one dialect of StatsD.
type statsdClient interface {
	// push sends what the counters have gained since the last push.
	push(counters []counter)
	// responseTime never waits for the network.
	responseTime(milliseconds float64)
}

// statsd says where and how to push the statistics.
type statsd struct {
	protocol, host string
	port           int
	interval       time.Duration
	tags           map[string]string

	isDog      bool
	mogrifiers []mogrifier
}

// statsd is nil if StatsD is off.
func (e *environment) statsd() *statsd {
	isPlain := e.flag("USE_STATSD", true)
	isDog := e.flag("USE_DOG_STATSD", false)
	if !isPlain && !isDog || e.flag("DISABLE_STATS", false) {
		return nil
	}
	s := &statsd{
		host: e.text("STATSD_HOST", "localhost"), port: e.whole("STATSD_PORT", "8125"), tags: e.pairs("EXTRA_TAGS", ":"),
		interval: max(e.duration("STATS_FLUSH_INTERVAL", "10s"), 10*time.Millisecond), isDog: isDog,
	}
	if isDog {
		s.mogrifiers = e.mogrifiers()
		return s
	}
	s.protocol = e.choice("STATSD_PROTOCOL", "tcp", "udp", "tcp4", "tcp6", "udp4", "udp6")
	// The library has no use for these here, but panics if they are malformed.
	e.whole("GOSTATS_FLUSH_INTERVAL_SECONDS", "5")
	e.flag("GOSTATS_LOGGING_SINK_DISABLED", false)
	return s
}

// attach pushes at each interval, and once more when stop is called.
func (s *statsd) attach(ctx context.Context, d *daemon.Daemon, stats *stats, logger *slog.Logger) (stop func()) {
	client := s.connect(&statsdLog{logger: logger})
	d.Limiter.Observers = append(d.Limiter.Observers, responseTimer(client.responseTime))
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for isLast := false; !isLast; {
			select {
			case <-ctx.Done():
				isLast = true
			case <-time.After(s.interval):
			}
			client.push(stats.snapshot())
		}
	}()
	return func() {
		cancel()
		select {
		case <-done:
		case <-time.After(lastPushFor):
		}
	}
}

func (s *statsd) connect(log *statsdLog) statsdClient {
	if s.isDog {
		return newDogStatsd(s, log)
	}
	sink := gostats.NewNetSink(gostats.WithStatsdProtocol(s.protocol), gostats.WithStatsdHost(s.host), gostats.WithStatsdPort(s.port), gostats.WithLogger(log))
	store := gostats.NewStore(sink, false)
	return &plainStatsd{store: store, tags: s.tags, timer: store.NewTimerWithTags(responseTimeName, s.tags)}
}

// plainStatsd uses the incumbent's own library, which defines how tags are written into names.
type plainStatsd struct {
	store gostats.Store
	tags  map[string]string
	timer gostats.Timer
}

func (p *plainStatsd) push(counters []counter) {
	for _, c := range counters {
		p.store.NewCounterWithTags(c.name, p.tags).Set(uint64(c.value))
	}
	p.store.Flush()
}

func (p *plainStatsd) responseTime(milliseconds float64) { p.timer.AddValue(milliseconds) }

// statsdLog logs one failure an hour. StatsD is on by default, and the libraries report every attempt.
type statsdLog struct {
	logger     *slog.Logger
	mutex      sync.Mutex
	quietUntil time.Time
}

// Warnf implements gostats.Logger.
func (l *statsdLog) Warnf(format string, args ...any) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if time.Now().Before(l.quietUntil) {
		return
	}
	l.quietUntil = time.Now().Add(time.Hour)
	l.logger.Warn("StatsD does not take the statistics; set USE_STATSD=false if there is none", "error", fmt.Sprintf(format, args...))
}

// Errorf implements gostats.Logger.
func (l *statsdLog) Errorf(format string, args ...any) { l.Warnf(format, args...) }
