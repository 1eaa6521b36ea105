package main

import (
	"bufio"
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// An export is this line, then a Record as JSON on each line.
const exportHeader = `{"ratelimitd_export":1}`

// identity is the same for two records of one descriptor, whether they hold values or digests.
func identity(domain string, entries []*pb.Entry) descriptor.Digest {
	parts := []string{domain}
	for _, entry := range entries {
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
			if id := identity(record.GetDomain(), record.GetEntries()); !written[id] && (record.GetPlan() != "" || record.GetAnchorDay() != 0 || record.GetOverrides() != nil) {
				written[id] = true
				fmt.Fprintln(out, jsonLine(record, false))
				progress.show(len(written))
			}
		})
		progress.end()
		if !isListed(err) {
			return fmt.Errorf("%w\nthe export is not whole; do not keep it", err)
		}
		command.PrintErrln("exported", count(len(written), "record"))
		return cmp.Or(out.Flush(), err)
	}
	return command
}
