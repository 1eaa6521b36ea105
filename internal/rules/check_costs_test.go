package rules

import (
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

func TestACostThatCanNeverFitIsWarnedOf(t *testing.T) {
	const small = "rate_limit: {unit: day, requests_per_unit: 9}"
	for descriptors, want := range map[string]string{
		"{key: a, rate_limit: {unit: day, requests_per_unit: 100, algorithm: token_bucket, burst: 5}}": "f:2:9: a call that costs 10 can never pass the burst of 5 at f:3:15 (a)",
		"{key: a, " + small + "}":                                                               "the limit of 9 per day",
		"{key: endpoint, " + small + "}":                                                        "the limit of 9 per day",
		"{key: endpoint, value: /V1/search/all, " + small + "}":                                 "the limit of 9 per day",
		"{key: endpoint, value: '/v1/*', descriptors: [{key: a, " + small + "}]}":               "the limit of 9 per day",
		"{key: a, plans: {x: [{unit: day, requests_per_unit: 9}]}}]\ndefault_plan: x\nx-end: [": "(a, on plan x)",

		"{key: endpoint, value: /login, " + small + "}":                                               "",
		"{key: endpoint, value: '/v1/*'}, {key: endpoint, " + small + "}":                             "",
		"{key: a, shadow_mode: true, " + small + "}":                                                  "",
		"{key: a, rate_limit: {unit: day, requests_per_unit: 10}}":                                    "",
		"{key: a, rate_limit: {unit: day, requests_per_unit: 0}}":                                     "",
		"{key: a, rate_limit: {unit: day, requests_per_unit: 9, on_exceed: warn}}":                    "",
		"{key: a, rate_limit: {unit: day, requests_per_unit: 1, algorithm: token_bucket, burst: 10}}": "",
	} {
		set, err := Parse(options, "f", []byte("domain: d\ncosts: [{key: endpoint, value: '/v1/search*', cost: 10}]\ndescriptors: ["+descriptors+"]"))
		rig.Check(t, err)
		if got := set.Warnings.Error(); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s:\n got %q\nwant %q", descriptors, got, want)
		}
	}
}
