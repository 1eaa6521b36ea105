package main

import (
	"bufio"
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

// An export is this line, then a Record as JSON on each line.
const exportHeader = `{"ratelimitd_export":1}`

const shownImportProblems = 20

// identity is the same for two records of one descriptor, whether they hold values or digests.
func identity(record *pb.Record) descriptor.Digest {
	parts := []string{record.GetDomain()}
	for _, entry := range record.GetEntries() {
		if parts = append(parts, entry.GetDigest()); entry.GetDigest() == "" {
			parts[len(parts)-1] = descriptor.Entry{Key: entry.GetKey(), Value: entry.GetValue()}.Digest().String()
		}
	}
	return descriptor.Sum(parts...)
}

func exportCommand() *cobra.Command {
	command := &cobra.Command{Use: "export [DOMAIN]", Short: "Write all plans and overrides to standard output", Args: takes(0, 1)}
	r := addAdminFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		out, progress := bufio.NewWriter(command.OutOrStdout()), newProgress(command, "records exported")
		fmt.Fprintln(out, exportHeader)
		written := map[descriptor.Digest]bool{} // Redis's SCAN may return a key twice
		err := r.eachRecord(command, append(args, "")[0], pb.Holding_HOLDING_UNSPECIFIED, func(record *pb.Record) {
			record.Ban, record.TopUps, record.PlanUnknown = nil, nil, false
			if id := identity(record); !written[id] && (record.GetPlan() != "" || record.GetAnchorDay() != 0 || record.GetOverrides() != nil) {
				written[id] = true
				fmt.Fprintln(out, jsonLine(record, false))
				progress.show(len(written))
			}
		})
		if progress.end(); err != nil {
			return err
		}
		command.PrintErrln("exported", count(len(written), "record"))
		return out.Flush()
	}
	return command
}

// importLine keeps a record as text, which is a fraction of its decoded size.
type importLine struct {
	number int
	text   []byte
}

func importCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "import FILE", Short: "Load plans and overrides from an export", Args: takes(1, 1),
		Long: "Load plans and overrides from an export (- for standard input). The whole file is\nchecked before anything is written, and importing it again is harmless.",
	}
	r := addAdminFlags(command)
	dryRun := command.Flags().Bool("dry-run", false, "only check the file")
	command.RunE = func(command *cobra.Command, args []string) error {
		problems := 0
		report := func(line int, problem string) {
			if problems++; problems <= shownImportProblems {
				command.PrintErrf("%s:%d: %s\n", args[0], line, problem)
			}
		}
		lines, err := readImport(args[0], report)
		if err == nil {
			err = sendImport(command, r, lines, true, report)
		}
		switch {
		case err != nil:
			return err
		case problems > 0:
			return fmt.Errorf("%s; nothing was imported", count(problems, "problem"))
		case *dryRun:
			command.Println("would import", count(len(lines), "record"))
			return nil
		}
		if err := sendImport(command, r, lines, false, report); err != nil || problems > 0 {
			return errors.Join(err, errors.New("the import stopped part of the way; it is safe to run it again"))
		}
		command.Println("imported", count(len(lines), "record"))
		return nil
	}
	return command
}

func readImport(path string, report func(line int, problem string)) (lines []importLine, err error) {
	file, err := open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	seen, number := map[descriptor.Digest]int{}, 0
	for text := range bytes.Lines(data) {
		var record pb.Record
		var header struct {
			Version int `json:"ratelimitd_export"`
		}
		if number++; len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		if recordErr := protojson.Unmarshal(text, &record); recordErr == nil {
			id := identity(&record)
			if first, repeated := seen[id]; repeated {
				report(number, fmt.Sprintf("line %d has the same descriptor; keep one", first))
			}
			seen[id], lines = number, append(lines, importLine{number, text})
		} else if json.Unmarshal(text, &header) != nil || header.Version == 0 {
			report(number, "each line must be one record in JSON: "+recordErr.Error())
		} else if header.Version != 1 {
			return nil, fmt.Errorf("%s is an export of format %d, which needs a later ratelimitd", path, header.Version)
		}
	}
	return lines, err
}

func sendImport(command *cobra.Command, r *remote, lines []importLine, validateOnly bool, report func(line int, problem string)) error {
	progress, done := newProgress(command, "records imported"), 0
	if validateOnly {
		progress.what = "records checked"
	}
	defer progress.end()
	for batch := range slices.Chunk(lines, pageSize) {
		request := &pb.ImportRecordsRequest{ValidateOnly: validateOnly, Records: make([]*pb.Record, len(batch))}
		for i, line := range batch {
			request.Records[i] = new(pb.Record)
			if err := protojson.Unmarshal(line.text, request.GetRecords()[i]); err != nil {
				return err
			}
		}
		answer, err := call(command, r, pb.AdminServiceClient.ImportRecords, request)
		if err != nil {
			return err
		}
		for _, problem := range answer.GetProblems() {
			report(batch[problem.GetIndex()].number, problem.GetMessage())
		}
		done += len(batch)
		progress.show(done)
	}
	return nil
}
