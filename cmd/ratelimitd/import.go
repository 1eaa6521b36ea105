package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const shownImportProblems = 20

// importLine keeps a record as text, which is a fraction of its decoded size.
type importLine struct {
	number int
	text   []byte
}

// importing is one run of the import command.
type importing struct {
	command *cobra.Command
	remote  *remote
	path    string

	lines    []importLine
	isExport bool
	problems int
	// refused has the numbers of the lines that the daemon's rules have no place for.
	refused map[int]bool
}

func importCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "import FILE", Short: "Load plans and overrides from an export", Args: takes(1, 1),
		Long: "Load plans and overrides from an export (- for standard input). The whole file is\n" +
			"checked before anything is written, and importing it again is harmless.\n\n" +
			"Of an export, the records that the rules no longer have a place for are named and\n" +
			"left out, and the exit code is 1. Any other file is imported whole or not at all.",
	}
	r := addAdminFlags(command)
	dryRun := command.Flags().Bool("dry-run", false, "only check the file")
	command.RunE = func(command *cobra.Command, args []string) error {
		run := importing{command: command, remote: r, path: args[0], refused: map[int]bool{}}
		return run.run(*dryRun)
	}
	return command
}

func (i *importing) run(dryRun bool) error {
	if err := i.read(); err != nil {
		return err
	}
	// An export was right when it was made, and must not be lost to a plan that has since been removed.
	mayLeaveOut := i.isExport && i.problems == 0
	if err := i.send(true); err != nil {
		return err
	}
	if i.problems > 0 && !mayLeaveOut {
		return fmt.Errorf("%s; nothing was imported", count(i.problems, "problem"))
	}
	i.lines = slices.DeleteFunc(i.lines, func(line importLine) bool { return i.refused[line.number] })
	leftOut := i.problems

	done := "would import"
	if !dryRun {
		done = "imported"
		if err := i.send(false); err != nil || i.problems > leftOut {
			return errors.Join(err, errors.New("the import stopped part of the way; it is safe to run it again"))
		}
	}
	i.command.Println(done, count(len(i.lines), "record"))
	if leftOut > 0 {
		i.command.PrintErrln("left out", count(leftOut, "record"))
		return errNo
	}
	return nil
}

// report names every problem of an export, since those records are left out, and the first few of any other file.
func (i *importing) report(line int, problem string) {
	i.problems++
	if i.isExport || i.problems <= shownImportProblems {
		i.command.PrintErrf("%s:%d: %s\n", i.path, line, problem)
	}
}

func (i *importing) read() error {
	file, err := open(i.path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return err
	}
	firstLineOf := map[descriptor.Digest]int{}
	number := 0
	for text := range bytes.Lines(data) {
		number++
		if len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		var record pb.Record
		if problem := protojson.Unmarshal(text, &record); problem != nil {
			if err := i.readHeader(number, text, problem); err != nil {
				return err
			}
			continue
		}
		id := identity(&record)
		if first, isRepeated := firstLineOf[id]; isRepeated {
			i.report(number, fmt.Sprintf("line %d has the same descriptor; keep one", first))
		}
		firstLineOf[id] = number
		i.lines = append(i.lines, importLine{number, text})
	}
	return nil
}

// readHeader takes a line that is not a record, for the given reason.
func (i *importing) readHeader(number int, text []byte, reason error) error {
	var header struct {
		Version int `json:"ratelimitd_export"`
	}
	switch {
	case json.Unmarshal(text, &header) != nil || header.Version == 0:
		i.report(number, "each line must be one record in JSON: "+reason.Error())
	case header.Version != 1:
		return fmt.Errorf("%s is an export of format %d, which needs a later ratelimitd", i.path, header.Version)
	default:
		i.isExport = true
	}
	return nil
}

func (i *importing) send(validateOnly bool) error {
	progress := newProgress(i.command, "records imported")
	if validateOnly {
		progress.what = "records checked"
	}
	defer progress.end()
	done := 0
	for batch := range slices.Chunk(i.lines, pageSize) {
		request := &pb.ImportRecordsRequest{ValidateOnly: validateOnly}
		for _, line := range batch {
			record := new(pb.Record)
			if err := protojson.Unmarshal(line.text, record); err != nil {
				return err
			}
			request.Records = append(request.Records, record)
		}
		answer, err := call(i.command, i.remote, pb.AdminServiceClient.ImportRecords, request)
		if err != nil {
			return err
		}
		for _, problem := range answer.GetProblems() {
			number := batch[problem.GetIndex()].number
			i.refused[number] = true
			i.report(number, problem.GetMessage())
		}
		done += len(batch)
		progress.show(done)
	}
	return nil
}
