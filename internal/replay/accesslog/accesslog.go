// Package accesslog reads the access logs of gateways and web servers, also as container tools save them.
//
// Each line is recognized on its own, so one log may mix formats. A format has a
// file here and a place in formats. What is put around a line is in wrappers.go.
package accesslog

import (
	"errors"
	"io"
	"iter"
	"strings"
)

// The reasons why a line that looks like a call is of no use.
var (
	ErrNoTime = errors.New("no time that can be read")
	ErrNoPath = errors.New("no path")
)

var (
	errOtherFormat = errors.New("not in a known access log format")
	errNoRequest   = errors.New("no HTTP request")
	errCutShort    = errors.New("the line ends inside a field")
	errLineEnds    = errors.New("lines end in CR alone; convert them to LF")
)

// format fills in the entry, or leaves it untouched and returns errOtherFormat.
type format func(text string, entry *draft) error

// formats are tried in this order. The common format is last, since almost anything may come before its time.
var formats = []format{readCaddyJSON, readFlatJSON, readCaddyConsole, readEnvoy, readALB, readCommon}

// Line is one line of a log, without what a container tool put around it.
type Line struct {
	Number int
	Text   string
	// Entry is valid if Err is nil.
	Entry Entry
	Err   error
}

// Reader reads a log once.
type Reader struct {
	log     io.Reader
	headers headerNames
	err     error
}

// NewReader keeps only the headers with those canonical names. The log may be compressed with gzip.
func NewReader(log io.Reader, headers []string) *Reader {
	return &Reader{log: log, headers: newHeaderNames(headers)}
}

// Err is why Lines stopped early, if it did.
func (r *Reader) Err() error { return r.err }

// Lines yields the lines that are not blank.
func (r *Reader) Lines() iter.Seq[Line] {
	return func(yield func(Line) bool) {
		pieces := joiner{}
		for number, saved := range r.savedLines() {
			text := pieces.unwrap(saved)
			if text == "" {
				continue
			}
			entry, err := r.parse(text)
			if !yield(Line{Number: number, Text: text, Entry: entry, Err: err}) {
				return
			}
		}
	}
}

func (r *Reader) parse(text string) (Entry, error) {
	if strings.Contains(text, "\r") {
		return Entry{}, errLineEnds
	}
	entry := draft{wanted: r.headers}
	for _, read := range formats {
		err := read(text, &entry)
		if errors.Is(err, errOtherFormat) {
			continue
		}
		if err != nil {
			return Entry{}, err
		}
		return entry.Entry, entry.check()
	}
	return Entry{}, errOtherFormat
}
