// Package replay runs an access log through rules, on the log's clock.
package replay

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/offline"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

const (
	maxLineLength = 1 << 20
	shownBadLines = 5
)

// Options says what to try.
type Options struct {
	Rules, Against *rules.Set // Against may be nil
	Domain         string
	Progress       func(lines int)
}

// trial is one set of rules under way.
type trial struct {
	domain  *rules.Domain
	mapping *rules.Mapping
	limiter *limiter.Limiter
	verdict limiter.Verdict
	tally   tally
}

func newTrial(set *rules.Set, options Options, clock func() time.Time) (*trial, error) {
	domain, err := set.Choose(options.Domain)
	if err != nil {
		return nil, err
	}
	t := &trial{domain: domain, mapping: domain.HTTP, tally: newTally(domain)}
	t.limiter = offline.Limiter(set, clock)
	return t, nil
}

func (t *trial) allows(ctx context.Context, request *rules.Request) (bool, error) {
	call := limiter.NewCall(t.domain.Name, t.mapping.Descriptors(request)...)
	if call.ReturnDelay = true; len(call.Items) == 0 {
		t.tally.unlimited++
		return true, nil
	}
	if err := t.limiter.Decide(ctx, call, &t.verdict); err != nil {
		return false, err
	}
	t.tally.add(call, &t.verdict)
	return t.verdict.Allowed, nil
}

// Run streams the log. Its memory grows with the log's clients, not with its lines.
func Run(ctx context.Context, log io.Reader, options Options) (*Report, error) {
	var p *parser
	var trials []*trial
	var headers []string
	var written *rules.Mapping
	for _, set := range slices.DeleteFunc([]*rules.Set{options.Rules, options.Against}, func(s *rules.Set) bool { return s == nil }) {
		t, err := newTrial(set, options, func() time.Time { return p.at })
		if err != nil {
			return nil, err
		}
		trials, written = append(trials, t), cmp.Or(written, t.mapping)
	}
	for _, t := range trials {
		if t.mapping = cmp.Or(t.mapping, written, t.domain.GuessMapping()); t.mapping == nil {
			return nil, fmt.Errorf("domain %s needs an http section that says how a request becomes descriptors", t.domain.Name)
		}
		headers = append(headers, t.mapping.Headers...)
	}
	p = newParser(headers)

	report := &Report{}
	var readErr error
	for number, line := range lines(log, &readErr) {
		if report.Lines++; report.Lines%4096 == 0 {
			options.Progress(report.Lines)
		}
		if err := p.parse(line); err != nil {
			if report.Unreadable++; report.Unreadable <= shownBadLines {
				// The start of a line is enough to know it by, and is cut before any query string.
				start, _, _ := strings.Cut(line[:min(len(line), 48)], "?")
				report.BadLines = append(report.BadLines, BadLine{number, err.Error(), descriptor.Printable(start)})
			}
			continue
		}
		var allowed [2]bool
		for i, t := range trials {
			var err error
			if allowed[i], err = t.allows(ctx, &p.request); err != nil {
				return nil, err
			}
		}
		report.note(p.at, allowed[0], allowed[len(trials)-1])
	}
	if errors.Is(readErr, io.ErrUnexpectedEOF) {
		report.CutShort = true
	} else if readErr != nil {
		return nil, fmt.Errorf("read the log: %w", readErr)
	}
	if report.New = trials[0].tally.summary(); options.Against != nil {
		report.Old = trials[1].tally.summary()
	}
	return report, nil
}

// lines yields the lines that are not blank, with their numbers. One that is too long is cut.
func lines(log io.Reader, failure *error) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		raw := bufio.NewReader(log)
		log = raw
		if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
			if log, *failure = gzip.NewReader(raw); *failure != nil {
				return
			}
		}
		reader := bufio.NewReaderSize(transform.NewReader(log, unicode.BOMOverride(transform.Nop)), maxLineLength)
		for number := 1; ; number++ {
			read, err := reader.ReadSlice('\n')
			line := strings.TrimSpace(string(read))
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = reader.ReadSlice('\n')
			}
			if err != nil && !errors.Is(err, io.EOF) {
				*failure = err
			}
			if line != "" && !yield(number, line) || err != nil {
				return
			}
		}
	}
}
