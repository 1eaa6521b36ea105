package xds

import (
	"errors"
	"fmt"
	"strings"

	configv3 "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/yamlfile"
)

// maxNamedProblems bounds a log line and a NACK.
const maxNamedProblems = 20

// loader turns responses into rules. Many teams' policies share one feed, so a bad rule costs only itself.
type loader struct {
	options  rules.Options
	lastGood ruleList
}

// load returns a set, an error, or both if only some rules are refused. Those keep their last good form.
func (l *loader) load(resources []*anypb.Any) (*rules.Set, error) {
	list, problems := l.read(resources)
	for _, r := range list.inOrder {
		if r.hasClash {
			problems = append(problems, l.problem(r, "its limits differ in shadow_mode or quota_mode, so only the strictest hold"))
		}
	}
	set, err := parse(l.options, list.inOrder...)
	if err != nil {
		var refusals []error
		list, refusals = l.replaceBadRules(list)
		problems = append(problems, refusals...)
		set, err = parse(l.options, list.inOrder...)
	}
	if err != nil {
		return nil, err
	}
	l.lastGood = list
	return set, summarize(problems)
}

func (l *loader) read(resources []*anypb.Any) (list ruleList, problems []error) {
	domains := map[string]bool{}
	for i, resource := range resources {
		var config configv3.RateLimitConfig
		if err := resource.UnmarshalTo(&config); err != nil {
			problems = append(problems, fmt.Errorf("resource %d cannot be read: %w", i+1, err))
			continue
		}
		list.addResource(&config)
		domains[config.GetDomain()] = true
	}
	if problems == nil {
		return list, nil
	}
	// An unreadable resource may be any of the domains that are missing.
	for _, r := range l.lastGood.inOrder {
		if !domains[r.domain] {
			list.add(r)
		}
	}
	return list, problems
}

// replaceBadRules tries each rule alone.
func (l *loader) replaceBadRules(list ruleList) (good ruleList, problems []error) {
	for _, r := range list.inOrder {
		_, err := parse(l.options, r)
		if err == nil {
			good.add(r)
			continue
		}
		// A position in the text that parse wrote would mean nothing to anyone.
		reason := err.Error()
		if found, hasPositions := errors.AsType[yamlfile.Problems](err); hasPositions {
			reason = found[0].Message
		}
		problems = append(problems, l.problem(r, reason))
		if earlier := l.lastGood.byID[r.id()]; earlier != nil {
			good.add(earlier)
		}
	}
	return good, problems
}

// problem names the rule by its keys, the first of which is Envoy Gateway's route, and the values that may be shown.
func (l *loader) problem(r *rule, reason string) error {
	var steps []string
	for _, entry := range r.path[:min(len(r.path), rules.MaxEntries)] {
		step := descriptor.Printable(entry.Key)
		if entry.Value != "" && l.options.Secrets.Shows(entry.Key) {
			step += "=" + l.options.Secrets.Value(entry)
		}
		steps = append(steps, step)
	}
	return fmt.Errorf("domain %s, rule %s: %s", descriptor.Printable(r.domain), strings.Join(steps, ","), reason)
}

func summarize(problems []error) error {
	if more := len(problems) - maxNamedProblems; more > 0 {
		problems = append(problems[:maxNamedProblems], fmt.Errorf("and %d more", more))
	}
	return errors.Join(problems...)
}
