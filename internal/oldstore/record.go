package store

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// Record is what operators and penalties have said about one descriptor. It is immutable.
type Record struct {
	Subject descriptor.Subject
	Terms

	terms string // Terms as stored, which is what a Guard compares
}

// Terms are the part of a record that decisions depend on.
type Terms struct {
	Plan      string     `json:"plan,omitempty"`
	AnchorDay int        `json:"anchor_day,omitempty"`
	Overrides []Override `json:"overrides,omitempty"`
	TopUps    []Override `json:"top_ups,omitempty"` // Amount is added to the limit
	Ban       *Ban       `json:"ban,omitempty"`
}

// Override resizes one limit.
type Override struct {
	Limit   string    `json:"limit"`
	Amount  uint64    `json:"amount"`
	Burst   uint64    `json:"burst,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// Live reports whether the override still holds.
func (o Override) Live(now time.Time) bool { return o.Expires.IsZero() || now.Before(o.Expires) }

// Ban denies or challenges a descriptor's calls for a time.
type Ban struct {
	Since     time.Time `json:"since"`
	Until     time.Time `json:"until"`
	Forgotten time.Time `json:"forgotten"` // until then, the next ban is twice as long
	Challenge bool      `json:"challenge,omitempty"`
	Limit     string    `json:"limit,omitempty"` // the limit that was exceeded, if any
}

// Live reports whether there is a ban and it still holds.
func (b *Ban) Live(now time.Time) bool { return b != nil && now.Before(b.Until) }

// A record is stored as the format's version, the terms, a newline and the subject.
const recordVersion = "1"

func encodeTerms(terms Terms) string {
	encoded, _ := json.Marshal(terms) // fails only on years past 9999, which the API refuses
	return recordVersion + string(encoded) + "\n"
}

func planOnly(plan string) string { return encodeTerms(Terms{Plan: plan}) }

func (r *Record) encodedTerms() string {
	if r == nil {
		return ""
	}
	return r.terms
}

func (r *Record) encode() string {
	if r == nil {
		return ""
	}
	subject, _ := json.Marshal(r.Subject) // strings and digests always encode
	return r.terms + string(subject)
}

func parseRecord(stored string) (*Record, error) {
	if stored == "" {
		return nil, nil
	}
	terms, subject, _ := strings.Cut(stored, "\n")
	record := &Record{terms: terms + "\n"}
	if !strings.HasPrefix(terms, recordVersion+"{") ||
		json.Unmarshal([]byte(terms[len(recordVersion):]), &record.Terms) != nil ||
		json.Unmarshal([]byte(subject), &record.Subject) != nil {
		return nil, errors.New("a record is in an unknown format")
	}
	return record, nil
}

// revise returns the record with change applied and lapsed terms dropped, or nil if none remain.
func (r *Record) revise(subject descriptor.Subject, now time.Time, change func(*Terms)) *Record {
	var terms Terms
	if r != nil {
		terms = r.Terms
		terms.Overrides, terms.TopUps = slices.Clone(terms.Overrides), slices.Clone(terms.TopUps)
	}
	change(&terms)
	lapsed := func(o Override) bool { return !o.Live(now) }
	terms.Overrides, terms.TopUps = slices.DeleteFunc(terms.Overrides, lapsed), slices.DeleteFunc(terms.TopUps, lapsed)
	if terms.Ban != nil && !now.Before(terms.Ban.Forgotten) {
		terms.Ban = nil
	}
	if expiry, expires := terms.expiry(); expires && expiry.IsZero() {
		return nil
	}
	return &Record{subject, terms, encodeTerms(terms)}
}

// expiry is when the last of the terms lapses. Plans and open-ended overrides never do.
func (t *Terms) expiry() (last time.Time, expires bool) {
	if t.Plan != "" || t.AnchorDay != 0 {
		return last, false
	}
	if t.Ban != nil {
		last = t.Ban.Forgotten
	}
	for _, override := range slices.Concat(t.Overrides, t.TopUps) {
		if override.Expires.IsZero() {
			return last, false
		}
		if override.Expires.After(last) {
			last = override.Expires
		}
	}
	return last, true
}
