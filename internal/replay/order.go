package replay

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/replay/accesslog"
)

const (
	// sortedBytes bounds the calls that wait for their turn. It holds about 300,000.
	sortedBytes = 128 << 20
	// These are about what a call and a header take in memory besides their text.
	callOverhead, headerOverhead = 192, 48
	// A call that is replayed later than this is likely to count in the wrong window.
	toleratedDelay = time.Minute
	// Long requests, such as WebSockets, put a few calls out of order in any log.
	toleratedLatePercent = 1
)

// call is a line that could be read.
type call struct {
	accesslog.Entry
	line int
}

func (c *call) size() int {
	size := callOverhead + len(c.Method) + len(c.URI)
	for _, header := range c.Headers {
		size += headerOverhead + len(header.Value)
	}
	return size
}

// sorter puts calls in order of time. Servers log a request when it ends, and kubectl
// shows one pod after another, but a counter's clock cannot be turned back.
type sorter struct {
	maxBytes int

	waiting []*call
	bytes   int
	latest  time.Time
	// late counts the calls that came too long after their turn had passed.
	passed, late, firstLateLine int
}

func (s *sorter) sorted(calls iter.Seq[*call]) iter.Seq[*call] {
	return func(yield func(*call) bool) {
		for c := range calls {
			s.waiting = append(s.waiting, c)
			s.bytes += c.size()
			if s.bytes > s.maxBytes && !s.release(s.maxBytes*3/4, yield) {
				return
			}
		}
		s.release(0, yield)
	}
}

// release yields the earliest calls until keptBytes are left, and reports whether to go on.
func (s *sorter) release(keptBytes int, yield func(*call) bool) bool {
	slices.SortFunc(s.waiting, func(a, b *call) int { return cmp.Or(a.At.Compare(b.At), a.line-b.line) })
	released := 0
	for ; s.bytes > keptBytes; released++ {
		next := s.waiting[released]
		s.bytes -= next.size()
		s.note(next)
		if !yield(next) {
			return false
		}
	}
	s.waiting = slices.Delete(s.waiting, 0, released)
	return true
}

func (s *sorter) note(c *call) {
	s.passed++
	if c.At.After(s.latest) {
		s.latest = c.At
	}
	if s.latest.Sub(c.At) > toleratedDelay {
		s.late++
		s.firstLateLine = cmp.Or(s.firstLateLine, c.line)
	}
}

// check fails if so many calls were late that the result cannot be trusted.
func (s *sorter) check() error {
	if s.late*100 <= s.passed*toleratedLatePercent {
		return nil
	}
	return fmt.Errorf("time goes back at line %d, further than replay can put in order, for %s calls; sort the log by time, or replay a shorter span",
		s.firstLateLine, share(s.late, s.passed))
}
