package replay

import (
	"fmt"
	"io"
	"time"
)

// Report is what a replay found.
type Report struct {
	Lines      int       `json:"lines"`
	Unreadable int       `json:"unreadable"`
	BadLines   []BadLine `json:"first_unreadable,omitempty"`
	CutShort   bool      `json:"cut_short,omitempty"`
	From       time.Time `json:"from"`
	To         time.Time `json:"to"`
	New        *Summary  `json:"rules"`
	Old        *Summary  `json:"against,omitempty"`
	// Calls on which the two sets of rules differ.
	NewlyDenied  int `json:"newly_denied"`
	NewlyAllowed int `json:"newly_allowed"`
}

// BadLine is a line that could not be read.
type BadLine struct {
	Number int    `json:"line"`
	Reason string `json:"reason"`
	Start  string `json:"start"`
}

// Summary is what one set of rules did.
type Summary struct {
	Denied    int           `json:"denied"`
	Unlimited int           `json:"unlimited"` // calls that no limit applied to
	Rules     []RuleSummary `json:"rules"`
}

// RuleSummary is what one limit did. Over counts denials, or what a shadow or soft limit would deny.
type RuleSummary struct {
	Rule        string   `json:"rule"`
	Plan        string   `json:"plan,omitempty"`
	Limit       string   `json:"limit"`
	Calls       int      `json:"calls"`
	Over        int      `json:"calls_over"`
	Clients     int      `json:"clients"`
	ClientsOver int      `json:"clients_over"`
	HardestHit  []Client `json:"hardest_hit"`
	// The least limit that would have denied nothing to that share of the clients.
	Spares99      uint64 `json:"spares_99"`
	Spares999     uint64 `json:"spares_99_9"`
	SparesByBurst bool   `json:"spares_by_burst,omitempty"` // the two are bursts, at the bucket's own rate
}

// Client is one descriptor's calls under one limit.
type Client struct {
	Descriptor string `json:"descriptor"`
	Calls      int    `json:"calls"`
	Over       int    `json:"calls_over"`
}

func (r *Report) note(at time.Time, allowedNow, allowedBefore bool) {
	if r.From.IsZero() || at.Before(r.From) {
		r.From = at.UTC()
	}
	if at.After(r.To) {
		r.To = at.UTC()
	}
	if allowedBefore && !allowedNow {
		r.NewlyDenied++
	} else if allowedNow && !allowedBefore {
		r.NewlyAllowed++
	}
}

func share(part, whole int) string {
	return fmt.Sprintf("%d of %d (%.2f%%)", part, whole, 100*float64(part)/float64(max(1, whole)))
}

// Print writes the report for a person.
func (r *Report) Print(w io.Writer) {
	calls := r.Lines - r.Unreadable
	if calls > 0 {
		fmt.Fprintf(w, "%d calls from %s to %s\n", calls, r.From.Format(time.RFC3339), r.To.Format(time.RFC3339))
	}
	if r.CutShort {
		fmt.Fprintln(w, "The compressed file ends early; this is the part that could be read.")
	}
	if r.Unreadable > 0 {
		fmt.Fprintf(w, "Lines that could not be read: %s\n", share(r.Unreadable, r.Lines))
	}
	for _, line := range r.BadLines {
		fmt.Fprintf(w, "  line %d: %s: %s\n", line.Number, line.Reason, line.Start)
	}
	if calls == 0 {
		return
	}
	r.New.print(w, "These rules", calls)
	if r.Old != nil {
		r.Old.print(w, "The old rules", calls)
		fmt.Fprintf(w, "\nThe change denies %d calls that passed, and passes %d that were denied.\n", r.NewlyDenied, r.NewlyAllowed)
	}
}

func (s *Summary) print(w io.Writer, title string, calls int) {
	fmt.Fprintf(w, "\n%s deny %s calls. No limit applies to %d.\n", title, share(s.Denied, calls), s.Unlimited)
	idle := 0
	for _, r := range s.Rules {
		if r.Calls == 0 {
			idle++
			continue
		}
		size := "limit"
		if r.SparesByBurst {
			size = "burst"
		}
		fmt.Fprintf(w, "\n%s: %s\n  over it: %s calls, %s clients\n", r.Rule, r.Limit, share(r.Over, r.Calls), share(r.ClientsOver, r.Clients))
		fmt.Fprintf(w, "  a %s of %d would spare 99%% of clients, and %d would spare 99.9%%\n", size, r.Spares99, r.Spares999)
		for _, c := range r.HardestHit {
			fmt.Fprintf(w, "  %8d of %-8d %s\n", c.Over, c.Calls, c.Descriptor)
		}
	}
	if idle > 0 {
		fmt.Fprintf(w, "\n%d of %d limits met no call. If that surprises you, check that the log holds the headers that they need.\n", idle, len(s.Rules))
	}
}
