package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/yamlfile"
)

const pageSize = 2000

type recordAnswer interface{ GetRecord() *pb.Record }

// recordCommands is a family such as plan, with its get and list.
type recordCommands struct {
	*cobra.Command
	remote *remote
}

func newRecordCommands(noun, short string, holding pb.Holding) recordCommands {
	family := recordCommands{Command: &cobra.Command{Use: noun, Short: short, Args: cobra.NoArgs}}
	family.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	family.remote = addAdminFlags(family.Command)
	family.add("get DOMAIN DESCRIPTOR", "Show what is stored about a descriptor", 0, func(command *cobra.Command, t target) (recordAnswer, error) {
		return call(command, family.remote, pb.AdminServiceClient.GetRecord, &pb.GetRecordRequest{Domain: t.domain, Entries: t.entries})
	})
	family.AddCommand(&cobra.Command{
		Use: "list [DOMAIN]", Short: "List every " + noun, Args: takes(0, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			var rows []string
			err := family.remote.eachRecord(command, append(args, "")[0], holding, func(record *pb.Record) {
				family.remote.print(command, record, func() { rows = append(rows, recordRow(record)) })
			})
			if isListed(err) && !family.remote.json {
				slices.Sort(rows)
				printTable(command, recordHeading, slices.Compact(rows))
			}
			return err
		},
	})
	return family
}

func (f recordCommands) add(use, short string, extra int, act func(*cobra.Command, target) (recordAnswer, error)) *cobra.Command {
	command := targetCommand(use, short, extra, func(command *cobra.Command, t target) error {
		answer, err := act(command, t)
		if err == nil {
			f.remote.print(command, answer.GetRecord(), func() { printTable(command, recordHeading, []string{recordRow(answer.GetRecord())}) })
		}
		return err
	})
	f.AddCommand(command)
	return command
}

// eachRecord names the records that cannot be read, and then returns errNo once it has visited the rest.
func (r *remote) eachRecord(command *cobra.Command, domain string, holding pb.Holding, visit func(*pb.Record)) error {
	request := &pb.ListRecordsRequest{Domain: domain, Holding: holding, PageSize: pageSize}
	var verdict error
	for {
		page, err := call(command, r, pb.AdminServiceClient.ListRecords, request)
		if err != nil {
			return err
		}
		for _, record := range page.GetRecords() {
			visit(record)
		}
		for _, key := range page.GetUnreadableKeys() {
			command.PrintErrf("left out: the record %s is damaged, or was written by a later ratelimitd\n", key)
			verdict = errNo
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return verdict
		}
	}
}

// isListed reports whether eachRecord came to the end.
func isListed(err error) bool { return err == nil || errors.Is(err, errNo) }

func parseLength(text string) (time.Duration, error) {
	length, err := yamlfile.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("--for must be a length of time such as 10m, 24h or 7d, not %q", text)
	}
	return length, nil
}

func planCommand() *cobra.Command {
	family := newRecordCommands("plan", "Set, get, list and clear accounts' plans", pb.Holding_HOLDING_PLAN)
	var anchorDay uint32
	family.add("set DOMAIN DESCRIPTOR PLAN", "Put an account on a plan; what it has used is kept", 1, func(command *cobra.Command, t target) (recordAnswer, error) {
		request := &pb.SetPlanRequest{Domain: t.domain, Entries: t.entries, Plan: t.rest[0]}
		if command.Flags().Changed("anchor-day") {
			request.AnchorDay = &anchorDay
		}
		return call(command, family.remote, pb.AdminServiceClient.SetPlan, request)
	}).Flags().Uint32Var(&anchorDay, "anchor-day", 0, "`day` of the month on which its monthly windows begin")
	family.add("clear DOMAIN DESCRIPTOR", "Forget an account's plan and anchor day", 0, func(command *cobra.Command, t target) (recordAnswer, error) {
		return call(command, family.remote, pb.AdminServiceClient.ClearPlan, &pb.ClearPlanRequest{Domain: t.domain, Entries: t.entries})
	})
	return family.Command
}

func overrideCommand() *cobra.Command {
	family := newRecordCommands("override", "Set, get, list and clear limits for single descriptors", pb.Holding_HOLDING_OVERRIDE)
	var override pb.Override
	var lasts, plan string
	set := family.add("set DOMAIN DESCRIPTOR AMOUNT", "Give a descriptor its own size of a limit", 1, func(command *cobra.Command, t target) (_ recordAnswer, err error) {
		if override.Amount, err = parseAmount(t.rest[0]); err != nil {
			return nil, err
		}
		if lasts != "" {
			length, err := parseLength(lasts)
			if err != nil {
				return nil, err
			}
			override.Expires = timestamppb.New(time.Now().Add(length))
		}
		return call(command, family.remote, pb.AdminServiceClient.SetOverride, &pb.SetOverrideRequest{Domain: t.domain, Entries: t.entries, Override: &override, Plan: plan})
	})
	limitFlag(set, &override.Limit, "the only one")
	planFlag(set, &plan)
	set.Flags().Uint64Var(&override.Burst, "burst", 0, "a token bucket's burst")
	set.Flags().StringVar(&lasts, "for", "", "how long it `lasts`, such as 24h or 7d (default: until cleared)")
	limitFlag(family.add("clear DOMAIN DESCRIPTOR", "Remove a descriptor's overrides and top-ups", 0, func(command *cobra.Command, t target) (recordAnswer, error) {
		return call(command, family.remote, pb.AdminServiceClient.ClearOverride, &pb.ClearOverrideRequest{Domain: t.domain, Entries: t.entries, Limit: override.GetLimit()})
	}), &override.Limit, "all")
	return family.Command
}

func banCommand() *cobra.Command {
	family := newRecordCommands("ban", "Add, get, list and clear bans", pb.Holding_HOLDING_BAN)
	var lasts string
	var challenge bool
	flags := family.add("add DOMAIN DESCRIPTOR", "Deny every call that holds a descriptor", 0, func(command *cobra.Command, t target) (recordAnswer, error) {
		length, err := parseLength(lasts)
		if err != nil {
			return nil, err
		}
		return call(command, family.remote, pb.AdminServiceClient.AddBan,
			&pb.AddBanRequest{Domain: t.domain, Entries: t.entries, Duration: durationpb.New(length), Challenge: challenge})
	}).Flags()
	flags.StringVar(&lasts, "for", "1h", "how long it `lasts`")
	flags.BoolVar(&challenge, "challenge", false, "let calls pass with the challenge header instead")
	family.add("clear DOMAIN DESCRIPTOR", "Lift a ban, and empty the counter that earned it", 0, func(command *cobra.Command, t target) (recordAnswer, error) {
		return call(command, family.remote, pb.AdminServiceClient.ClearBan, &pb.ClearBanRequest{Domain: t.domain, Entries: t.entries})
	})
	return family.Command
}
