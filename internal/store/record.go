package store

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
)

// A stored record is the format's version, the terms as JSON, a newline, and the subject as JSON.
const recordVersion = "1"

// Record is a descriptor and its terms.
type Record struct {
	Subject descriptor.Subject
	Terms   *Terms
}

// Edit is a change to one record.
type Edit struct {
	Subject descriptor.Subject
	// Change may be called more than once, each time with a copy of the latest terms.
	Change func(*Terms)
	// Penalty means that a call waits for the edit, and no operator does. The
	// embedded store does not wait for its disk, and may drop the record to make room.
	Penalty bool
}

// Page is a part of a listing.
type Page struct {
	Records []Record
	// Unreadable has the keys of the records that are in an unknown format.
	Unreadable []string
	// Next is the cursor of the next page, or empty after the last.
	Next string
}

// ErrBadCursor means that a cursor did not come from ListRecords.
var ErrBadCursor = invalid.Error("the page token is not one that this store gave out")

// ErrUnreadableRecord means that a record is damaged, or was written by a later version.
var ErrUnreadableRecord = errors.New("a record is in an unknown format")

// ParseTerms reads only the terms of a stored record.
func ParseTerms(stored string) (*Terms, error) {
	line, _, isWhole := strings.Cut(stored, "\n")
	if !isWhole || !strings.HasPrefix(line, recordVersion+"{") {
		return nil, ErrUnreadableRecord
	}
	terms := &Terms{line: line + "\n"}
	if json.Unmarshal([]byte(line[len(recordVersion):]), terms) != nil {
		return nil, ErrUnreadableRecord
	}
	return terms, nil
}

// ParseRecord reads a stored record.
func ParseRecord(stored string) (Record, error) {
	terms, err := ParseTerms(stored)
	if err != nil {
		return Record{}, err
	}
	record := Record{Terms: terms}
	if json.Unmarshal([]byte(stored[len(terms.line):]), &record.Subject) != nil {
		return Record{}, ErrUnreadableRecord
	}
	return record, nil
}

// String is the record as it is stored, or empty if it has no terms.
func (r Record) String() string {
	if r.Terms == nil {
		return ""
	}
	subject, _ := json.Marshal(r.Subject) // Strings and digests always encode.
	return r.Terms.line + string(subject)
}

// Revise returns what the edit makes of a stored record, which is empty if there is none.
func (e *Edit) Revise(stored string, now time.Time) (Record, error) {
	if stored == "" {
		return Record{e.Subject, (*Terms)(nil).Revise(now, e.Change)}, nil
	}
	old, err := ParseRecord(stored)
	if err != nil {
		return Record{}, err
	}
	return Record{e.Subject.WithValuesOf(old.Subject), old.Terms.Revise(now, e.Change)}, nil
}
