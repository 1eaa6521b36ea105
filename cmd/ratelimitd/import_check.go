package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/importfile"
)

const (
	shownImportProblems = 20
	// maxBatchBytes keeps a request of large records within the daemon's limits on bytes and items.
	maxBatchBytes = 256 << 10
)

// checkedFile is what is to be written.
type checkedFile struct {
	batches []checkedBatch
	records int
	leftOut leftOut
}

// checkedBatch keeps its records encoded, which is a fraction of their size in the file or decoded.
type checkedBatch struct {
	firstLine, records int
	encoded            []byte
}

// checking is the first pass of an import.
type checking struct {
	*importing
	reader   *importfile.Reader
	progress *progress
	file     checkedFile

	firstLineOf map[descriptor.Digest]int
	// pending are the lines that the daemon has yet to see, with those that could not be read in their places.
	pending      []importfile.Line
	pendingBytes int

	problems int
	// hasUnreadableLine means that the file itself is at fault, and not only the rules.
	hasUnreadableLine bool
}

func (i *importing) check() (*checkedFile, error) {
	file, err := open(i.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c := checking{
		importing:   i,
		reader:      importfile.NewReader(file, i.listDomains),
		progress:    newProgress(i.command, "records checked"),
		file:        checkedFile{leftOut: leftOut{parts: map[pb.RecordPart]int{}}},
		firstLineOf: map[descriptor.Digest]int{},
	}
	err = c.checkLines()
	c.progress.end()
	if err != nil {
		return nil, err
	}
	if ignored := c.reader.Ignored(); ignored != nil {
		i.command.PrintErrf("%s: ignored columns: %s\n", i.path, strings.Join(ignored, ", "))
	}
	// An export was right when it was made, and must not be lost to a plan that has since been removed.
	if c.hasUnreadableLine || c.problems > 0 && !c.reader.IsExport() {
		return nil, errors.New(count(c.problems, "problem"))
	}
	return &c.file, nil
}

func (i *importing) listDomains() ([]*pb.Domain, error) {
	answer, err := call(i.command, i.remote, pb.AdminServiceClient.ListDomains, &pb.ListDomainsRequest{})
	return answer.GetDomains(), err
}

func (c *checking) checkLines() error {
	for line := range c.reader.Lines() {
		if line.Problem == nil {
			line.Problem = c.checkNotRepeated(line)
		}
		c.pending = append(c.pending, line)
		c.pendingBytes += proto.Size(line.Record)
		if len(c.pending) < pageSize && c.pendingBytes < maxBatchBytes {
			continue
		}
		if err := c.checkPending(); err != nil {
			return err
		}
	}
	if err := c.checkPending(); err != nil {
		return err
	}
	if err := c.reader.Err(); err != nil {
		return fmt.Errorf("%s: %w", c.path, err)
	}
	return nil
}

func (c *checking) checkNotRepeated(line importfile.Line) error {
	id := identity(line.Record.GetDomain(), line.Record.GetEntries())
	if first, isRepeated := c.firstLineOf[id]; isRepeated {
		entries := line.Record.GetEntries()
		what := "descriptor"
		if len(entries) == 1 {
			what = descriptor.Printable(entries[0].GetKey())
		}
		return fmt.Errorf("line %d has the same %s; keep one", first, what)
	}
	c.firstLineOf[id] = line.Number
	return nil
}

// checkPending reports the pending lines' problems in order, and keeps what can be written as a batch.
func (c *checking) checkPending() error {
	problemsOf, err := c.askDaemon()
	if err != nil {
		return err
	}
	var batch checkedBatch
	var kept pb.ImportRecordsRequest
	for _, line := range c.pending {
		if line.Problem != nil {
			c.hasUnreadableLine = true
			c.report(line.Number, line.Problem.Error())
			continue
		}
		if rest := c.leaveOut(line, problemsOf[line.Record]); rest != nil {
			batch.firstLine = cmp.Or(batch.firstLine, line.Number)
			kept.Merge = append(kept.Merge, rest)
		}
	}
	c.pending = c.pending[:0]
	c.pendingBytes = 0
	c.progress.show(len(c.firstLineOf))

	batch.records = len(kept.GetMerge())
	batch.encoded, err = proto.Marshal(&kept)
	if batch.records > 0 {
		c.file.batches = append(c.file.batches, batch)
		c.file.records += batch.records
	}
	return err
}

func (c *checking) askDaemon() (map[*pb.RecordChange][]*pb.ImportProblem, error) {
	var records []*pb.RecordChange
	for _, line := range c.pending {
		if line.Problem == nil {
			records = append(records, line.Record)
		}
	}
	problemsOf := map[*pb.RecordChange][]*pb.ImportProblem{}
	if records == nil {
		return problemsOf, nil
	}
	answer, err := c.send(records, true)
	for _, problem := range answer.GetProblems() {
		record := records[problem.GetIndex()]
		problemsOf[record] = append(problemsOf[record], problem)
	}
	return problemsOf, err
}

// leaveOut reports a line's problems, and returns its record without the parts that they are about, or nil if nothing is left.
func (c *checking) leaveOut(line importfile.Line, problems []*pb.ImportProblem) *pb.RecordChange {
	if problems == nil {
		return line.Record
	}
	rest := withoutParts(line.Record, problems)
	if rest == nil {
		c.file.leftOut.records++
	}
	var messages []string
	for _, problem := range problems {
		message := problem.GetMessage()
		if rest != nil && c.reader.IsExport() {
			c.file.leftOut.parts[problem.GetPart()]++
			message = fmt.Sprintf("left out %s: %s", partName(line.Record, problem), message)
		}
		messages = append(messages, message)
	}
	for _, message := range slices.Compact(messages) {
		c.report(line.Number, message)
	}
	return rest
}

// report names every problem of an export, since that much is left out, and the first few of any other file.
func (c *checking) report(line int, problem string) {
	c.problems++
	if c.reader.IsExport() || c.problems <= shownImportProblems {
		// The message must not run on from the counter's line.
		c.progress.end()
		c.progress.shown = false
		c.command.PrintErrf("%s:%d: %s\n", c.path, line, problem)
	}
}
