package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ratelimitd/ratelimitd/internal/dropin"
)

const (
	// incumbentName is the name of envoyproxy/ratelimit's program.
	incumbentName = "ratelimit"
	// entrypointWord is the first argument in the image's ENTRYPOINT.
	entrypointWord = "entrypoint"
)

// invocation is what a command line asks for.
type invocation struct {
	// asIncumbent means drop-in mode, with arguments that were meant for envoyproxy/ratelimit.
	asIncumbent bool
	args        []string
}

// interpret reads a whole command line, with the program's name.
func interpret(words []string) invocation {
	program, args := words[0], words[1:]
	switch {
	case filepath.Base(program) == incumbentName:
		return invocation{asIncumbent: true, args: args}
	case len(args) > 0 && args[0] == entrypointWord:
		return interpretContainer(args[1:])
	}
	return invocation{args: args}
}

// interpretContainer reads a container's arguments. A manifest that was written
// for envoyproxy/ratelimit may name no command, so then its environment decides.
func interpretContainer(args []string) invocation {
	first := ""
	if len(args) > 0 {
		first = args[0]
	}
	switch program := filepath.Base(first); {
	case program == incumbentName || program == "ratelimitd":
		return interpret(args)
	case isOwnCommand(first):
		return invocation{args: args}
	case dropin.TelltaleVariable() != "" && !namesOwnRules(args):
		return invocation{asIncumbent: true, args: args}
	case first == "" || strings.HasPrefix(first, "-"):
		return invocation{args: append([]string{"serve"}, args...)}
	}
	return invocation{args: args} // It is misspelt, which the root command will say.
}

func isOwnCommand(word string) bool {
	words := []string{"help", "completion", "--help", "-h", "--version", "-v"}
	for _, command := range rootCommand().Commands() {
		words = append(words, command.Name())
	}
	return slices.Contains(words, word)
}

// ruleSourceFlags are the flags that give serve other rules than the example.
var ruleSourceFlags = []string{"rules", "xds"}

func namesOwnRules(args []string) bool {
	for _, flag := range ruleSourceFlags {
		isFlag := func(arg string) bool { return arg == "--"+flag || strings.HasPrefix(arg, "--"+flag+"=") }
		if slices.ContainsFunc(args, isFlag) || os.Getenv(variableOf(flag)) != "" {
			return true
		}
	}
	return false
}

// refuseExampleByMistake stops serve where it would look healthy and enforce none of the operator's limits.
func refuseExampleByMistake(serve *cobra.Command, _ []string) error {
	hasRules := slices.ContainsFunc(ruleSourceFlags, func(flag string) bool { return serve.Flag(flag).Value.String() != "" })
	variable := dropin.TelltaleVariable()
	if hasRules || variable == "" {
		return nil
	}
	return fmt.Errorf("%s is set, which serve does not read, so it would serve only the example rules; "+
		"run `ratelimitd drop-in` to use envoyproxy/ratelimit's settings, or give --rules, or unset %[1]s", variable)
}
