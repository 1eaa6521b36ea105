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
func (p Period) calendar(now algorithms.Micros, anchorDay int) algorithms.Window {
	local := now.Time()
	if p.Zone != nil {
		local = local.In(p.Zone)
	}
	_, offset := local.Zone()
	if unitLengths[p.Unit] < day {
		return algorithms.Every(algorithms.For(p.Length()), -algorithms.Micros(offset)*algorithms.Second)
	}

	var index int
	var start func(index int) time.Time
	if months := p.months(); months > 0 {
		if anchorDay == 0 || p.Unit != Month {
			anchorDay = 1
		}
		index = (local.Year()*12 + int(local.Month()) - 1) / months
		start = func(index int) time.Time {
			month := time.Month(1 + index*months)
			return time.Date(0, month, min(anchorDay, time.Date(0, month+1, 0, 0, 0, 0, 0, time.UTC).Day()), 0, 0, 0, 0, local.Location())
		}
	} else {
		days, shift := int(p.Length()/day), 0
		if p.Unit == Week {
			shift = epochWeekday
		}
		index = (int((local.Unix()+int64(offset))/int64(day.Seconds())) + shift) / days
		start = func(index int) time.Time { return time.Date(1970, 1, 1+index*days-shift, 0, 0, 0, 0, local.Location()) }
	}
	if start(index).After(local) {
		index--
	}
	begins, ends := start(index), start(index+1)
	return algorithms.Window{
		Start:  algorithms.At(begins),
		Before: algorithms.For(begins.Sub(start(index - 1))),
		Length: algorithms.For(ends.Sub(begins)),
		After:  algorithms.For(start(index + 2).Sub(ends)),
	}
}
