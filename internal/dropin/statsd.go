package dropin

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"
)

// statsd pushes the statistics, as increases since the last push.
type statsd struct {
	network, addr  string
	interval       time.Duration
	suffix, dogTag string // EXTRA_TAGS, in the one form or the other
	pushed         map[string]float64
}

func (e *environment) statsd() *statsd {
	dog := e.flag("USE_DOG_STATSD", false)
	if !dog && !e.flag("USE_STATSD", true) || e.flag("DISABLE_STATS", false) {
		return nil
	}
	s := &statsd{
		network: e.choice("STATSD_PROTOCOL", "tcp", "udp"), addr: net.JoinHostPort(e.text("STATSD_HOST", "localhost"), e.text("STATSD_PORT", "8125")),
		interval: max(e.duration("STATS_FLUSH_INTERVAL", "10s"), 10*time.Millisecond), pushed: map[string]float64{},
	}
	tags, separator := e.pairs("EXTRA_TAGS", ":"), "|#"
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		if dog {
			s.dogTag, separator = s.dogTag+separator+key+":"+tags[key], ","
		} else {
			s.suffix += ".__" + key + "=" + tags[key]
		}
	}
	if dog {
		s.network = "udp"
	}
	return s
}

// start pushes at each interval, and once more when stop is called.
func (s *statsd) start(ctx context.Context, stats *stats, logger *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for failing := false; ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-time.After(s.interval):
			}
			err := s.push(stats)
			if err != nil && !failing {
				logger.Warn("StatsD does not take the statistics; set USE_STATSD=false if there is none", "error", err)
			}
			failing = err != nil
		}
	}()
	return func() { cancel(); <-done }
}

func (s *statsd) push(stats *stats) error {
	stats.mutex.Lock()
	timings, calls := stats.timings, stats.timedCalls
	stats.timings, stats.timedCalls = nil, 0
	stats.mutex.Unlock()

	conn, err := net.DialTimeout(s.network, s.addr, time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second)) // a failure shows at the first write
	for _, c := range stats.counters() {
		if increase := c.value - s.pushed[c.name]; increase > 0 {
			if _, err := fmt.Fprintf(conn, "%s%s:%.0f|c%s\n", c.name, s.suffix, increase, s.dogTag); err != nil {
				return err
			}
			s.pushed[c.name] = c.value
		}
	}
	sampled := ""
	if calls > len(timings) {
		sampled = fmt.Sprintf("|@%f", float64(len(timings))/float64(calls))
	}
	for _, timing := range timings {
		if _, err := fmt.Fprintf(conn, "ratelimit_server.%s.response_time%s:%f|ms%s%s\n", method, s.suffix, timing, sampled, s.dogTag); err != nil {
			return err
		}
	}
	return nil
}
