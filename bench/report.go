package main

import (
	"fmt"
	"html"
	"slices"
)

// The figures of one run.
const (
	perSecond = iota
	redisMicros
	p50
	p99
	p999
	failed
	figureCount
)

type sample [figureCount]float64

func newSample(o outcome, redisSeconds float64) sample {
	decisions := float64(o.allowed + o.denied)
	millis := func(share float64) float64 { return o.latencies[int(share*float64(len(o.latencies)))].Seconds() * 1000 }
	return sample{decisions / o.took.Seconds(), redisSeconds * 1e6 / decisions, millis(0.5), millis(0.99), millis(0.999), float64(o.failed)}
}

type row struct {
	workload workload
	server   string
	samples  []sample
}

func (r row) median(figure int) float64 {
	var values []float64
	for _, s := range r.samples {
		values = append(values, s[figure])
	}
	slices.Sort(values)
	return values[len(values)/2]
}

const tableHeading = `| Workload | Server | Decisions/s | Cluster CPU, µs each | p50, ms | p99, ms | p99.9, ms | Errors |
|---|---|--:|--:|--:|--:|--:|--:|`

func (r row) String() string {
	return fmt.Sprintf("| %s | %s | %.0f | %.1f | %.2f | %.2f | %.2f | %.0f |", r.workload.name, r.server,
		r.median(perSecond), r.median(redisMicros), r.median(p50), r.median(p99), r.median(p999), r.median(failed))
}

// drawChart has a bar for each server on each workload that runs flat out.
func drawChart(rows []row) []byte {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.workload.perSecond > 0 || r.workload.callers == 1 })
	most := 0.0
	for _, r := range rows {
		most = max(most, r.median(perSecond))
	}
	var bars []byte
	y := 24
	for i, r := range rows {
		if y += 20; i == 0 || r.workload.name != rows[i-1].workload.name {
			y += 12
			bars = fmt.Appendf(bars, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, r.workload.name)
		}
		color, width := "#b6bdc7", 400*r.median(perSecond)/most
		if r.server == rows[0].server {
			color = "#14784f"
		}
		bars = fmt.Appendf(bars, `<text x="220" y="%d" text-anchor="end">%s</text><rect x="228" y="%d" width="%.0f" height="15" fill="%s"/><text x="%.0f" y="%d">%.0f</text>`+"\n",
			y, html.EscapeString(r.server), y-12, width, color, 234+width, y, r.median(perSecond))
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/><text x="12" y="24" font-size="15">Decisions a second</text>
%s</svg>
`, y+16, bars)
}
