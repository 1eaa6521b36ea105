package rules

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

func zoneNamed(t testing.TB, name string) *time.Location {
	zone, err := time.LoadLocation(name)
	rig.Check(t, err)
	return zone
}

func instant(t testing.TB, text string) algorithms.Micros {
	parsed, err := time.Parse("2006-01-02T15:04Z07:00", text)
	rig.Check(t, err)
	return algorithms.At(parsed)
}

// extent is where one window begins and ends.
type extent struct{ start, finish algorithms.Micros }

func (e extent) String() string { return e.start.Time().String() + " to " + e.finish.Time().String() }

func extentAt(window algorithms.Window, now algorithms.Micros) extent {
	_, start, finish := window.Bounds(now)
	return extent{start, finish}
}

func TestWindowsAcrossAChangeOfOffset(t *testing.T) {
	for _, c := range []struct {
		name, zone    string
		unit          Unit
		multiplier    uint32
		anchorDay     int
		start, finish string
	}{
		{"the day before a skipped midnight", "America/Santiago", Day, 1, 0, "2026-09-05T00:00-04:00", "2026-09-06T01:00-03:00"},
		{"the day of a skipped midnight", "America/Santiago", Day, 1, 0, "2026-09-06T01:00-03:00", "2026-09-07T00:00-03:00"},
		{"a repeated last hour", "America/Santiago", Day, 1, 0, "2026-04-04T00:00-03:00", "2026-04-05T00:00-04:00"},
		{"a repeated midnight in the west", "America/Havana", Day, 1, 0, "2026-11-01T00:00-04:00", "2026-11-02T00:00-05:00"},
		{"a repeated midnight in the east", "Asia/Amman", Day, 1, 0, "2021-10-29T00:00+03:00", "2021-10-30T00:00+02:00"},
		{"a clock set back into yesterday", "America/St_Johns", Day, 1, 0, "2010-11-07T00:00-02:30", "2010-11-08T00:00-03:30"},
		{"the day before a skipped day", "Pacific/Apia", Day, 1, 0, "2011-12-29T00:00-10:00", "2011-12-31T00:00+14:00"},
		{"the day after a skipped day", "Pacific/Apia", Day, 1, 0, "2011-12-31T00:00+14:00", "2012-01-01T00:00+14:00"},
		{"a week with a skipped day", "Pacific/Apia", Week, 1, 0, "2011-12-26T00:00-10:00", "2012-01-02T00:00+14:00"},
		{"a skipped anchor day", "Pacific/Apia", Month, 1, 30, "2011-12-31T00:00+14:00", "2012-01-30T00:00+14:00"},
		{"an anchor day without a midnight", "America/Santiago", Month, 1, 6, "2026-08-06T00:00-04:00", "2026-09-06T01:00-03:00"},
		{"a month without a first midnight", "America/Asuncion", Month, 1, 0, "2023-10-01T01:00-03:00", "2023-11-01T00:00-03:00"},
		{"two hours, set forward", "Europe/Berlin", Hour, 2, 0, "2026-03-29T03:00+02:00", "2026-03-29T04:00+02:00"},
		{"two hours, set back", "Europe/Berlin", Hour, 2, 0, "2026-10-25T02:00+02:00", "2026-10-25T04:00+01:00"},
		{"24 hours are a day", "Europe/Berlin", Hour, 24, 0, "2026-10-25T00:00+02:00", "2026-10-26T00:00+01:00"},
		{"a repeated hour is its own window", "Europe/Berlin", Hour, 1, 0, "2026-10-25T02:00+01:00", "2026-10-25T03:00+01:00"},
		{"a minute never lasts an hour", "Europe/Berlin", Minute, 1, 0, "2026-10-25T02:59+02:00", "2026-10-25T02:00+01:00"},
		{"half an hour forward", "Australia/Lord_Howe", Hour, 1, 0, "2026-10-04T02:30+11:00", "2026-10-04T03:00+11:00"},
		{"half an hour back", "Australia/Lord_Howe", Hour, 1, 0, "2026-04-05T01:00+11:00", "2026-04-05T02:00+10:30"},
	} {
		period := Period{Unit: c.unit, Multiplier: c.multiplier, Zone: zoneNamed(t, c.zone)}
		want := extent{instant(t, c.start), instant(t, c.finish)}
		for _, now := range []algorithms.Micros{want.start, (want.start + want.finish) / 2, want.finish - 1} {
			got := extentAt(period.calendar(now, c.anchorDay), now)
			if got != want {
				t.Errorf("%s, at %v:\n got %v\nwant %v", c.name, now.Time(), got, want)
			}
		}
	}
}

// awkwardZones have changes at midnight, of odd sizes, of a whole day, or only a week apart.
var awkwardZones = []string{
	"Africa/Cairo", "Africa/Casablanca", "Africa/Monrovia", "America/Asuncion", "America/Boa_Vista", "America/Cambridge_Bay",
	"America/Caracas", "America/Goose_Bay", "America/Havana", "America/New_York", "America/Nuuk", "America/Santiago",
	"America/Sao_Paulo", "America/Scoresbysund", "America/St_Johns", "Antarctica/Casey", "Antarctica/Troll", "Asia/Amman",
	"Asia/Beirut", "Asia/Gaza", "Asia/Kathmandu", "Asia/Kolkata", "Asia/Pyongyang", "Asia/Tehran", "Atlantic/Azores",
	"Australia/Lord_Howe", "Europe/Berlin", "Europe/Dublin", "Pacific/Apia", "Pacific/Chatham", "Pacific/Fakaofo",
	"Pacific/Kiritimati", "Pacific/Kwajalein", "UTC",
}

// offsetChanges lists the instants from 1971 to 2044 at which the zone's offset changes.
func offsetChanges(t *testing.T, zone *time.Location) []algorithms.Micros {
	var changes []algorithms.Micros
	step := algorithms.For(5 * day)
	last := instant(t, "2045-01-01T00:00Z")
	for at := instant(t, "1971-01-01T00:00Z"); at < last; at += step {
		if zoneOffset(zone, at) != zoneOffset(zone, at+step) {
			_, change := at.Time().In(zone).ZoneBounds()
			changes = append(changes, algorithms.At(change))
		}
	}
	return changes
}

func randomPeriod(random *rand.Rand, zone *time.Location) Period {
	multipliers := map[Unit][]uint32{
		Second: {1, 7, 90, 5000}, Minute: {1, 7, 20, 45, 90}, Hour: {1, 2, 3, 5, 12, 24, 25, 1000},
		Day: {1, 1, 2, 3, 30}, Week: {1, 2}, Month: {1, 1, 3, 5}, Year: {1, 10},
	}
	unit := Second + Unit(random.IntN(len(multipliers)))
	choices := multipliers[unit]
	return Period{Unit: unit, Multiplier: choices[random.IntN(len(choices))], Zone: zone}
}

// checkTiling asks for the window at now again from each of its edges, and from its neighbours.
func checkTiling(t *testing.T, period Period, anchorDay int, now algorithms.Micros) {
	window := period.calendar(now, anchorDay)
	present := extentAt(window, now)
	if min(window.Before, window.Length, window.After) <= 0 {
		t.Fatalf("%v in %v at %v: got %+v", period, period.Zone, now.Time(), window)
	}
	if window.Span() > 2*algorithms.For(period.Length()) {
		t.Fatalf("%v in %v at %v: a window lasts %v", period, period.Zone, now.Time(), window.Span().Duration())
	}
	for _, other := range []algorithms.Micros{
		present.start - window.Before, present.start - 1, present.start,
		present.finish - 1, present.finish, present.finish + window.After - 1,
	} {
		fromOther := period.calendar(other, anchorDay)
		if extentAt(fromOther, now) != present || extentAt(fromOther, other) != extentAt(window, other) {
			t.Fatalf("%v in %v, anchor day %d: %v gives %+v, but %v gives %+v",
				period, period.Zone, anchorDay, now.Time(), window, other.Time(), fromOther)
		}
	}
}

func TestWindowsTileTheTimeLine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range awkwardZones {
		zone := zoneNamed(t, name)
		for _, change := range offsetChanges(t, zone) {
			for range 8 {
				period := randomPeriod(random, zone)
				reach := 2 * algorithms.For(period.Length())
				now := change - reach + algorithms.Micros(random.Int64N(int64(2*reach)))
				anchorDay := change.Time().In(zone).Day()
				checkTiling(t, period, anchorDay, now)
			}
		}
	}
}

// plainStart is the start of the window at now, by arithmetic that is right only far from a change of offset.
func plainStart(period Period, anchorDay int, now algorithms.Micros) algorithms.Micros {
	months := period.months()
	if months == 0 {
		offset := zoneOffset(period.Zone, now)
		return extentAt(period.regular(), now+offset).start - offset
	}
	if period.Unit == Year || anchorDay == 0 {
		anchorDay = 1
	}
	local := now.Time().In(period.Zone)
	for index := (local.Year()*12 + int(local.Month()) - 1) / months; ; index-- {
		month := time.Month(1 + index*months)
		lastDay := time.Date(0, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		start := algorithms.At(time.Date(0, month, min(anchorDay, lastDay), 0, 0, 0, 0, period.Zone))
		if start <= now {
			return start
		}
	}
}

// Stored counters belong to these windows, so they must not move.
func TestWindowsAwayFromAChangeStartWhereTheClockSays(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	first := instant(t, "1985-01-01T00:00Z")
	margin := algorithms.For(2 * day)
	for _, name := range awkwardZones {
		zone := zoneNamed(t, name)
		for range 300 {
			period := randomPeriod(random, zone)
			anchorDay := random.IntN(32)
			now := first + algorithms.For(time.Duration(random.Int64N(int64(60*365*day))))
			want := plainStart(period, anchorDay, now)
			offset := zoneOffset(zone, now)
			if zoneOffset(zone, want-margin) != offset || zoneOffset(zone, want+margin) != offset {
				continue
			}
			got := extentAt(period.calendar(now, anchorDay), now).start
			if got != want {
				t.Fatalf("%v in %v at %v: starts at %v, want %v", period, zone, now.Time(), got.Time(), want.Time())
			}
		}
	}
}

func TestALimitsWindowIsRightInAnyOrderOfAsking(t *testing.T) {
	limit := &Limit{Period: Period{Unit: Month, Multiplier: 1, Zone: zoneNamed(t, "America/Santiago")}}
	first := instant(t, "2026-08-01T00:00-04:00")
	var callers sync.WaitGroup
	for seed := range uint64(4) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 2000 {
				midnight := first + algorithms.For(day)*algorithms.Micros(random.IntN(70))
				now := midnight - algorithms.Micros(random.IntN(2))
				anchorDay := random.IntN(40) - 4
				if limit.Window(now, anchorDay) != limit.Period.calendar(now, anchorDay) {
					t.Errorf("the window at %v for anchor day %d is another's", now.Time(), anchorDay)
					return
				}
			}
		})
	}
	callers.Wait()
}

func BenchmarkLimitWindow(b *testing.B) {
	limit := &Limit{Period: Period{Unit: Month, Multiplier: 1, Zone: zoneNamed(b, "Europe/Berlin")}}
	now := instant(b, "2026-09-05T12:00Z")
	for i := 0; b.Loop(); i++ {
		limit.Window(now, i%32)
	}
}
