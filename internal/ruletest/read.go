// Package ruletest runs users' tests of their rules, on a virtual clock.
package ruletest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/yamlfile"
)

const (
	inFile   = "a test file"
	inTest   = "a test"
	inStep   = "a step"
	maxTimes = 1_000_000
)

var schema = yamlfile.Schema{
	inFile: {"rules", "domain", "tests"},
	inTest: {"name", "start", "steps"},
	inStep: {"wait", "set_plan", "for", "call", "report", "cost", "times", "every", "expect", "passes", "remaining", "retry_after"},
}

// defaultStart begins a year, a month and a week at once.
var defaultStart = time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)

var secrets = descriptor.NewSecrets(descriptor.DefaultShownKeys, "")

// withValues keeps an account's value, since a digest has no canonical form.
var withValues = descriptor.NewSecrets([]string{"*"}, "")

type test struct {
	name  string
	rules *rules.Set
	start time.Time
	steps []step
}

// step waits, then sets a plan, then calls; any of them may be absent, as may each expectation.
type step struct {
	position    yamlfile.Position
	wait, every time.Duration
	plan        string
	account     descriptor.Subject
	call        *limiter.Call
	times       uint64

	expect            string
	passes, remaining *uint64
	retryAfter        *time.Duration
}

func readAll(paths []string) (tests []test, err error) {
	reader := &yamlfile.Reader{Schema: schema}
	for _, path := range paths {
		files := []string{path}
		if entries, err := os.ReadDir(path); err == nil {
			files = nil
			for _, entry := range entries {
				if strings.HasSuffix(entry.Name(), rules.TestSuffix) {
					files = append(files, filepath.Join(path, entry.Name()))
				}
			}
		}
		for _, file := range files {
			for _, document := range reader.File(file) {
				more, err := readFile(file, document.Fields(inFile))
				if err != nil {
					return nil, err
				}
				tests = append(tests, more...)
			}
		}
	}
	if err := reader.Err(); err != nil || tests != nil {
		return tests, err
	}
	return nil, fmt.Errorf("there are no tests in %s; a test file's name ends in %s", strings.Join(paths, ", "), rules.TestSuffix)
}

func readFile(file string, fields yamlfile.Fields) (tests []test, err error) {
	path := fields.Need("rules", "limits.yaml").Text()
	if path == "" {
		return nil, nil
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(file), path)
	}
	set, err := rules.Load(rules.Options{Secrets: secrets}, path)
	if err != nil {
		return nil, err
	}
	domain, err := set.Choose(fields.Get("domain").Text())
	if err != nil {
		fields.Get("domain").Fail("%v", err)
		return nil, nil
	}
	for _, item := range fields.Need("tests", "[{name: ..., steps: ...}]").List() {
		testFields := item.Fields(inTest)
		t := test{name: testFields.Need("name", "free accounts get 10 a day").Text(), rules: set, start: defaultStart}
		if start := testFields.Get("start"); start.Present() {
			if t.start, err = time.Parse(time.RFC3339, start.Text()); err != nil || t.start.Unix() <= 0 {
				start.Fail("start must be a time such as 2026-01-31T23:59:00Z")
			}
		}
		for _, item := range testFields.Get("steps").List() {
			t.steps = append(t.steps, readStep(domain, item.Fields(inStep)))
		}
		if !slices.ContainsFunc(t.steps, step.expects) {
			item.Fail("this test expects nothing; give a step expect, passes, remaining or retry_after")
		}
		tests = append(tests, t)
	}
	return tests, nil
}

func (s step) expects() bool {
	return s.expect != "" || s.passes != nil || s.remaining != nil || s.retryAfter != nil
}

func readDescriptor(value yamlfile.Value) descriptor.Descriptor {
	d, err := descriptor.Parse(value.Text())
	if err != nil {
		value.Fail("%v; inside [ ] or { }, put a descriptor with a comma in quotes", err)
	}
	return d
}

func readStep(domain *rules.Domain, fields yamlfile.Fields) step {
	whole := func(name string) *uint64 {
		if field := fields.Get(name); field.Present() {
			return new(field.Whole(0, algorithms.MaxAmount))
		}
		return nil
	}
	s := step{
		position: fields.Position(), times: fields.Get("times").Whole(1, maxTimes), passes: whole("passes"), remaining: whole("remaining"),
		wait: fields.Get("wait").Duration(0, rules.MaxBan), every: fields.Get("every").Duration(0, rules.MaxBan),
	}
	if expect := fields.Get("expect"); expect.Present() {
		var outcomes []string
		for outcome := range limiter.OutcomeCount {
			outcomes = append(outcomes, outcome.String())
		}
		s.expect = outcomes[expect.Choice(outcomes...)]
	}
	if retryAfter := fields.Get("retry_after"); retryAfter.Present() {
		s.retryAfter = new(retryAfter.Duration(0, rules.MaxBan))
	}
	if plan := fields.Get("set_plan"); plan.Present() {
		if s.plan = plan.Text(); !slices.Contains(domain.Plans, s.plan) {
			plan.Fail("there is no plan %q; %s", s.plan, yamlfile.Suggest(s.plan, domain.Plans))
		}
		account := readDescriptor(fields.Need("for", domain.PlanBy+"=acme"))
		if s.account = withValues.Subject(domain.Name, account); len(account) != 1 || account[0].Key != domain.PlanBy {
			fields.Get("for").Fail("a plan belongs to one %s: write %[1]s=NAME", domain.PlanBy)
		}
	}
	if calls := fields.Get("call").OneOrMore(); calls != nil {
		s.call = &limiter.Call{Domain: domain.Name, ReturnDelay: true, Cost: fields.Get("cost").Whole(0, algorithms.MaxAmount)}
		for _, value := range calls {
			item := limiter.Item{Descriptor: readDescriptor(value)}
			if reported := whole("report"); reported != nil {
				item.Cost, item.HasCost = *reported, true
			}
			s.call.Items = append(s.call.Items, item)
		}
	} else if s.expects() {
		fields.Fail("this step expects something of a call, and has none; add one, such as call: account=acme")
	}
	return s
}
