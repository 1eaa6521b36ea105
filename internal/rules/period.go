package rules

import (
	"fmt"
	"time"
	_ "time/tzdata" // time_zone must work in an image that has no zone files

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

// Unit is a unit of time, numbered as in Envoy's replies.
type Unit uint8

// The units. A concurrency limit has none.
const (
	NoUnit Unit = iota
	Second
	Minute
	Hour
	Day
	Month
	Year
	Week
)

const (
	day       = 24 * time.Hour
	maxPeriod = 10 * 365 * day
	// The Unix epoch fell on a Thursday, three days into its week.
	epochWeekday = 3
	longestMonth = 31 // days
)

var (
	unitNames   = []string{"", "second", "minute", "hour", "day", "month", "year", "week"}
	unitLengths = []time.Duration{0, time.Second, time.Minute, time.Hour, day, 30 * day, 365 * day, 7 * day}
)

func (u Unit) String() string { return unitNames[u] }

// Period is the time that a limit applies to.
type Period struct {
	Unit       Unit
	Multiplier uint32
	Zone       *time.Location // nil for UTC
}

// Length counts a month as 30 days and a year as 365.
func (p Period) Length() time.Duration { return unitLengths[p.Unit] * time.Duration(p.Multiplier) }

func (p Period) String() string {
	if p.Multiplier == 1 {
		return p.Unit.String()
	}
	return fmt.Sprintf("%d %ss", p.Multiplier, p.Unit)
}

func (p Period) months() int {
	switch p.Unit {
	case Month:
		return int(p.Multiplier)
	case Year:
		return 12 * int(p.Multiplier)
	}
	return 0
}

// regular is the period's windows in UTC, if they are all of one length.
func (p Period) regular() algorithms.Window {
	if p.Unit == Week {
		return algorithms.Every(algorithms.For(p.Length()), -algorithms.For(epochWeekday*day))
	}
	return algorithms.Every(algorithms.For(p.Length()), 0)
}

// calendar is the window that holds now. Months begin on anchorDay, or on their last day if they are shorter.
//
// A window begins when the zone's clock first reaches its start. So a start that
// the clock skips or repeats still happens once, and the windows tile the time line.
func (p Period) calendar(now algorithms.Micros, anchorDay int) algorithms.Window {
	clock := newWallClock(p, now)
	start := func(index int) algorithms.Micros {
		return clock.firstReaches(p.startOf(index, anchorDay))
	}

	index := p.indexNear(clock.read(now))
	for start(index) > now {
		index--
	}
	for start(index+1) <= now {
		index++
	}

	begins := start(index)
	ends := start(index + 1)
	return algorithms.Window{
		Start:  begins,
		Before: begins - start(index-1),
		Length: ends - begins,
		After:  start(index+2) - ends,
	}
}

// indexNear numbers the window that holds the reading, or one next to it.
func (p Period) indexNear(reading wallTime) int {
	months := p.months()
	if months == 0 {
		return int(algorithms.Micros(reading) / algorithms.For(p.Length()))
	}
	date := algorithms.Micros(reading).Time()
	return (date.Year()*12 + int(date.Month()) - 1) / months
}

// startOf is what the clock reads when the window with that number begins.
func (p Period) startOf(index, anchorDay int) wallTime {
	months := p.months()
	if months == 0 {
		windows := p.regular()
		return wallTime(windows.Start + algorithms.Micros(index)*windows.Length)
	}
	month := time.Month(1 + index*months)
	lastDay := time.Date(0, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	firstDay := min(p.firstDay(anchorDay), lastDay)
	return wallTime(algorithms.At(time.Date(0, month, firstDay, 0, 0, 0, 0, time.UTC)))
}

// firstDay is the day of the month on which windows begin. Only months follow an anchor day.
func (p Period) firstDay(anchorDay int) int {
	if p.Unit != Month {
		return 1
	}
	return min(max(anchorDay, 1), longestMonth)
}
