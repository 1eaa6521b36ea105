package rules

import "testing"

func TestALabelOutlastsRulesWithOtherKeys(t *testing.T) {
	const rules = `{key: route, value: route}, {key: token, value: s3cret}, {key: masked_remote_address, value: 10.0.0.0/8},
		{key: same, value: same}, {key: same}`
	for _, added := range []string{"", "{key: other, value: x}, {key: masked_remote_address, value: 192.168.0.0/16}, "} {
		d := parse(t, "domain: d\ndescriptors: ["+added+rules+"]")
		for call, want := range map[string]string{
			"route=route": "route", "token=s3cret": "token#1", "same=same": "same#1", "same=other": "same",
			"masked_remote_address=10.0.0.0/8": "masked_remote_address=10.0.0.0/8",
		} {
			if node, _ := d.Match(asked(t, call)); node.Label != want {
				t.Errorf("%s after %q: got %q", call, added, node.Label)
			}
		}
	}
}
