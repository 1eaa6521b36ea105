package dropin

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	datadog "github.com/DataDog/datadog-go/v5/statsd"
)

// dogStatsd pushes to a Datadog agent.
type dogStatsd struct {
	addr       string
	tags       []string
	mogrifiers []mogrifier
	timer      taggedName
	log        *statsdLog

	client atomic.Pointer[datadog.Client] // nil until the agent's name resolves
	pushed map[string]float64
}

// tagValues are changed as the incumbent changes those of EXTRA_TAGS.
var tagValues = strings.NewReplacer(".", "_", ":", "_", "|", "_")

func newDogStatsd(s *statsd, log *statsdLog) *dogStatsd {
	d := &dogStatsd{
		addr: net.JoinHostPort(s.host, strconv.Itoa(s.port)), mogrifiers: s.mogrifiers,
		timer: mogrify(s.mogrifiers, responseTimeName), log: log, pushed: map[string]float64{},
	}
	for _, key := range slices.Sorted(maps.Keys(s.tags)) {
		if key != "" && s.tags[key] != "" {
			d.tags = append(d.tags, key+":"+tagValues.Replace(s.tags[key]))
		}
	}
	d.connect()
	return d
}

// connect is tried again at each push, so that an agent that is not there yet does not keep limits from being served.
func (d *dogStatsd) connect() *datadog.Client {
	if client := d.client.Load(); client != nil {
		return client
	}
	client, err := datadog.New(d.addr, datadog.WithTags(d.tags), datadog.WithoutClientSideAggregation(), datadog.WithoutTelemetry(), datadog.WithErrorHandler(d.report))
	d.report(err)
	d.client.Store(client)
	return client
}

func (d *dogStatsd) report(err error) {
	if err != nil {
		d.log.Warnf("%v", err)
	}
}

func (d *dogStatsd) push(counters []counter) {
	client := d.connect()
	if client == nil {
		return
	}
	for _, c := range counters {
		if increase := c.value - d.pushed[c.name]; increase > 0 {
			statistic := mogrify(d.mogrifiers, c.name)
			d.report(client.Count(statistic.name, int64(increase), statistic.tags, 1))
			d.pushed[c.name] = c.value
		}
	}
	d.report(client.Flush())
}

func (d *dogStatsd) responseTime(milliseconds float64) {
	if client := d.client.Load(); client != nil {
		d.report(client.TimeInMilliseconds(d.timer.name, milliseconds, d.timer.tags, 1))
	}
}
