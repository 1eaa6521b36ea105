package algorithms

// Window is one period on the time line, with the lengths of its neighbours.
// That lets Redis place its own clock in a month without knowing any calendar.
type Window struct {
	Start                 Micros
	Before, Length, After Micros
}

// Every is the series of equal windows of which one begins at start.
func Every(length, start Micros) Window { return Window{start, length, length, length} }

// Bounds returns the window that holds now, and where the one before it began.
func (w Window) Bounds(now Micros) (earlier, start, finish Micros) {
	end := w.Start + w.Length
	switch {
	case now < w.Start:
		start = now - ((now-w.Start)%w.Before+w.Before)%w.Before
		return start - w.Before, start, start + w.Before
	case now < end:
		return w.Start - w.Before, w.Start, end
	case now < end+w.After:
		return w.Start, end, end + w.After
	}
	start = now - (now-end)%w.After
	return start - w.After, start, start + w.After
}

// Span is the period, or the longest of the three where they differ.
func (w Window) Span() Micros { return max(w.Before, w.Length, w.After) }

// IsEven reports whether the window is as long as its neighbours.
func (w Window) IsEven() bool { return w.Before == w.Length && w.After == w.Length }
