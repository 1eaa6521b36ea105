package limiter

import (
	"cmp"

	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// addReadings gives the request an item for each further rule that a descriptor's path could be routed to.
func (r *request) addReadings(position int, others []rules.Match) {
	if r.intent == Inspect {
		return
	}
	for _, other := range others {
		if len(r.items) >= MaxItems {
			return
		}
		reading := item{position: position, asked: other.Canonical, canonical: other.Canonical, isDisputed: true, isOtherReading: true}
		reading.place(r.domain, other.Node, other.Counted)
		r.items = append(r.items, reading)
	}
}

// mergeReadings leaves the verdict with one status for each of the call's descriptors: that of its tightest reading.
func (v *Verdict) mergeReadings(r *request, descriptors int) {
	if len(r.items) == descriptors {
		return
	}
	for i := descriptors; i < len(r.items); i++ {
		status, other := &v.Statuses[r.items[i].position], v.Statuses[i]
		isOver, ban := status.Over || other.Over, cmp.Or(status.Ban, other.Ban)
		if other.Binding != nil && other.Binding.bindsTighter(status.Binding) {
			*status = other
		}
		status.Over = isOver
		status.Ban = ban
	}
	v.Statuses = v.Statuses[:descriptors]
	for i := range v.Checks {
		v.Checks[i].Item = r.items[v.Checks[i].Item].position
	}
}
