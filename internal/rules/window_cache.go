package rules

import (
	"sync/atomic"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

// windowCache keeps one limit's latest calendar window for each anchor day.
// It takes no lock: callers that race only work the same window out twice.
type windowCache struct {
	// The table is made at first use, since most limits follow no calendar.
	table atomic.Pointer[windowsByFirstDay]
}

type windowsByFirstDay [longestMonth]atomic.Pointer[algorithms.Window]

// at is period.calendar(now, anchorDay). The period must be the same in every call.
func (c *windowCache) at(period Period, now algorithms.Micros, anchorDay int) algorithms.Window {
	table := c.table.Load()
	if table == nil {
		table = new(windowsByFirstDay)
		c.table.Store(table)
	}

	slot := &table[period.firstDay(anchorDay)-1]
	latest := slot.Load()
	if latest != nil && latest.Start <= now && now < latest.Start+latest.Length {
		return *latest
	}
	window := period.calendar(now, anchorDay)
	slot.Store(&window)
	return window
}
