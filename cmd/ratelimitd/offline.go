package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ratelimitd/ratelimitd/config"
	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/describe"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/ruletest"
	"github.com/ratelimitd/ratelimitd/internal/yamlfile"
)

// ruleFlags are those of commands that read rules themselves.
type ruleFlags struct {
	command   *cobra.Command
	path      string
	shownKeys []string
}

func addRuleFlags(command *cobra.Command, fallback string) *ruleFlags {
	f := &ruleFlags{command: command}
	command.Flags().StringVar(&f.path, "rules", "", "rule `file` or folder"+fallback)
	shownKeysFlag(command.Flags(), &f.shownKeys)
	return f
}

func (f *ruleFlags) load(path string) (*rules.Set, error) {
	options := rules.Options{Secrets: descriptor.NewSecrets(f.shownKeys, ""), HidePlanKey: f.command.Flags().Changed(shownKeysName)}
	if path == "" {
		return rules.Parse(options, config.ExampleName, config.Example)
	}
	return rules.Load(options, path)
}

func validateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "validate PATH...", Short: "Check rule files or folders, each as serve would load it", Args: takes(1, -1),
		RunE: func(command *cobra.Command, paths []string) (verdict error) {
			for _, path := range paths {
				set, err := rules.Load(rules.Options{Secrets: descriptor.NewSecrets(descriptor.DefaultShownKeys, "")}, path)
				if err != nil {
					command.PrintErrln(err)
					verdict = errNo
					continue
				}
				for _, warning := range set.Warnings {
					command.PrintErrf("%s: warning: %s\n", warning.Position, warning.Message)
				}
				command.Printf("%s: ok, %s in %s\n", path, count(set.CountLimits(), "limit"), count(len(set.Domains), "domain"))
			}
			return verdict
		},
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func explainCommand() *cobra.Command {
	command := &cobra.Command{Use: "explain DOMAIN DESCRIPTOR...", Short: "Show which rule a descriptor matches, or why none does", Args: takes(2, -1)}
	flags, daemon := addRuleFlags(command, " (default: ask the daemon)"), addAdminFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		asked, err := descriptor.ParseAll(args[1:])
		if err != nil {
			return err
		}
		explain := func(d descriptor.Descriptor) (*pb.ExplainResponse, error) {
			return call(command, daemon, pb.AdminServiceClient.Explain, &pb.ExplainRequest{Domain: args[0], Entries: entryMessages(d)})
		}
		if flags.path != "" {
			set, err := flags.load(flags.path)
			if err != nil {
				return err
			}
			domain, err := set.Domain(args[0])
			if err != nil {
				return err
			}
			explain = func(d descriptor.Descriptor) (*pb.ExplainResponse, error) {
				return &pb.ExplainResponse{Lines: domain.Explain(d)}, nil
			}
		}
		for _, d := range asked {
			answer, err := explain(d)
			if err != nil {
				return err
			}
			daemon.print(command, answer, func() { command.Println(strings.Join(answer.GetLines(), "\n  ")) })
		}
		return nil
	}
	return command
}

func testCommand() *cobra.Command {
	return &cobra.Command{
		Use: "test PATH...", Short: "Run tests of your rules on a virtual clock", Args: takes(1, -1),
		Long: "Run tests of your rules on a virtual clock. In a folder, each *" + rules.TestSuffix + " is run.\nThe exit code is 1 if a test fails, and 2 if a file is wrong.",
		RunE: func(command *cobra.Command, paths []string) error {
			results, err := ruletest.Run(command.Context(), paths...)
			if err != nil {
				return err
			}
			failed := 0
			for _, result := range results {
				if result.Failure == (yamlfile.Problem{}) {
					command.Printf("ok    %s\n", result.Name)
					continue
				}
				command.Printf("FAIL  %s\n      %s\n", result.Name, result.Failure)
				failed, err = failed+1, errNo
			}
			command.Printf("%d passed, %d failed\n", len(results)-failed, failed)
			return err
		},
	}
}

func describeCommand() *cobra.Command {
	command := &cobra.Command{Use: "describe [DOMAIN...]", Short: "Write the plans and limits for your API's documentation"}
	flags, headers := addRuleFlags(command, " (default: the embedded example)"), headersFlag(command.Flags())
	format := command.Flags().String("format", "markdown", "`format`: markdown or openapi")
	command.RunE = func(command *cobra.Command, names []string) error {
		set, err := flags.load(flags.path)
		if err != nil {
			return err
		}
		if len(names) == 0 {
			names = set.Names()
		}
		domains := make([]*rules.Domain, len(names))
		for i, name := range names {
			if domains[i], err = set.Domain(name); err != nil {
				return err
			}
		}
		if hidden := describe.HiddenKeys(domains); hidden != nil {
			command.PrintErrf("The values of %s are left out, since they may be secrets. To publish a key's values, add it to --show-keys.\n", strings.Join(hidden, ", "))
		}
		style, err := headers()
		switch {
		case err != nil:
			return err
		case *format == "openapi":
			return describe.OpenAPI(command.OutOrStdout(), domains, style)
		case *format != "markdown":
			return errors.New("--format is markdown or openapi")
		}
		describe.Markdown(command.OutOrStdout(), domains)
		return nil
	}
	return command
}
