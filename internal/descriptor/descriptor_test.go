package descriptor

import (
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Descriptor{
		"account=acme, token=t1": {{"account", "acme"}, {"token", "t1"}},
		`agent=a\,b=c\\,empty=`:  {{"agent", `a,b=c\`}, {"empty", ""}},
		"":                       nil, "account": nil, "=x": nil, "a=1,": nil,
	} {
		if got, err := Parse(text); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("Parse(%q) = %q, %v", text, got, err)
		}
	}
}

func TestNoTwoDescriptorsShareAnAddress(t *testing.T) {
	seen := map[Digest]Descriptor{}
	for _, d := range []Descriptor{{{"a", "b_c"}}, {{"a_b", "c"}}, {{"ab", ""}}, {{"a", "b"}}, {{"a", "b"}, {"c", "d"}}, {{"c", "d"}, {"a", "b"}}, {{"a", "b\x01c\x01d"}}} {
		for _, domain := range []string{"x", "y"} {
			id := d.Locate(domain, "a").ID
			if other, taken := seen[id]; taken {
				t.Errorf("%q and %q collide", d, other)
			}
			seen[id] = d
		}
	}
}

func TestASubjectIsWhereverShardByPutsItsDescriptor(t *testing.T) {
	d := Descriptor{{"account", "acme"}, {"token", "s3cret"}, {"endpoint", "/a?key=s3cret"}}
	subject := NewSecrets(DefaultShownKeys, "").Subject("api", d)
	for _, shardBy := range []string{"account", "token", "endpoint", "absent"} {
		if address := d.Locate("api", shardBy); subject.Locate(shardBy) != address || !slices.Contains(subject.Addresses(), address) {
			t.Errorf("with shard_by %s the subject is not beside its counters", shardBy)
		}
	}
	if e := subject.Entries; e[0].Value != "acme" || e[1].Value != "" || e[2].Value != "" {
		t.Errorf("the subject keeps %+v", e)
	}
}

func TestSecretsShowOnlyListedValues(t *testing.T) {
	d := Descriptor{{"account", "a\x1b[2J\xff"}, {"endpoint", "/a?key=s3cret"}, {"token", "s3cret"}}
	text := NewSecrets(DefaultShownKeys, "k").Text(d)
	if !strings.HasPrefix(text, "account=a�[2J�,endpoint=/a,token=~") || strings.Contains(text, "s3cret") {
		t.Errorf("shown as %q", text)
	}
	if text != NewSecrets(DefaultShownKeys, "k").Text(d) || text == NewSecrets(DefaultShownKeys, "").Text(d) {
		t.Error("the fingerprint does not follow its key")
	}
}

func TestALongValueHasTheDigestOfItsBytes(t *testing.T) {
	for _, size := range []int{pieceSize, pieceSize + 1, 3 * pieceSize, 1_000_001} {
		value := strings.Repeat("0123456", size)[:size]
		want := sum(appendPart(appendPart(nil, "key"), value))
		if got := Sum("key", value); got != want {
			t.Errorf("a value of %d bytes has the digest %s, want %s", size, got, want)
		}
	}
}
