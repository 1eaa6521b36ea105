package rules

import (
	"cmp"
	"sort"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

// wallTime is what a clock reads, counted as if it were a time in UTC.
type wallTime algorithms.Micros

// wallClock is a zone's clock as the windows of one period follow it.
//
// It leaves whole periods out of each change of offset. Otherwise a limit per
// minute would have a window of 61 minutes when the clock is set back an hour,
// and a limit per day would have an empty window when a zone skips a day.
type wallClock struct {
	zone   *time.Location
	period algorithms.Micros
	// baseOffset is the zone's true offset at the instant that the clock was made for.
	baseOffset algorithms.Micros
}

// newWallClock makes a clock for the few windows around now.
func newWallClock(period Period, now algorithms.Micros) wallClock {
	zone := cmp.Or(period.Zone, time.UTC)
	return wallClock{zone: zone, period: algorithms.For(period.Length()), baseOffset: zoneOffset(zone, now)}
}

func zoneOffset(zone *time.Location, at algorithms.Micros) algorithms.Micros {
	_, seconds := at.Time().In(zone).Zone()
	return algorithms.Micros(seconds) * algorithms.Second
}

func (c wallClock) offset(at algorithms.Micros) algorithms.Micros {
	change := zoneOffset(c.zone, at) - c.baseOffset
	return c.baseOffset + change%c.period
}

func (c wallClock) read(at algorithms.Micros) wallTime {
	return wallTime(at + c.offset(at))
}

// firstReaches is the first instant at which the clock shows the reading or a
// later one. time.Date does not promise that for a skipped or repeated reading.
//
// No zone is a day away from UTC, and none changes its offset twice in two days.
// So the answer is within a day of the reading, and at most one change is that near.
func (c wallClock) firstReaches(reading wallTime) algorithms.Micros {
	earliest := algorithms.Micros(reading) - algorithms.For(day)
	beforeChange := algorithms.Micros(reading) - c.offset(earliest)
	if c.read(beforeChange) == reading {
		return beforeChange
	}

	// The offset changes first. Offsets, changes and readings are all whole seconds.
	seconds := sort.Search(int(2*day/time.Second), func(seconds int) bool {
		return c.read(earliest+algorithms.Micros(seconds)*algorithms.Second) >= reading
	})
	return earliest + algorithms.Micros(seconds)*algorithms.Second
}
