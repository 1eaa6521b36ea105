package descriptor

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// DefaultShownKeys are the keys whose values are not secrets.
var DefaultShownKeys = []string{"account", "remote_address", "endpoint", "method", "plan"}

const maxShownLength = 200

// Secrets decides how values appear in logs, metrics, traces, pages and exports.
type Secrets struct {
	shown []string
	key   []byte
}

// NewSecrets shows the values of shownKeys ("*" for all) and fingerprints the
// rest. With no fingerprintKey, fingerprints match only within this process.
func NewSecrets(shownKeys []string, fingerprintKey string) *Secrets {
	if fingerprintKey == "" {
		fingerprintKey = rand.Text()
	}
	return &Secrets{shownKeys, []byte(fingerprintKey)}
}

// credentialWords mark a key whose values are likely to let their holder in.
var credentialWords = regexp.MustCompile(`(?i)token|key|secret|pass|auth|session|cookie|jwt|bearer|credential`)

// ShowingAccounts also shows the key that names customers, unless it looks as if it held credentials.
func (s *Secrets) ShowingAccounts(key string) *Secrets {
	if s.Shows(key) || credentialWords.MatchString(key) {
		return s
	}
	return &Secrets{append(slices.Clone(s.shown), key), s.key}
}

// Shows reports whether the key's values may be shown.
func (s *Secrets) Shows(key string) bool {
	return slices.Contains(s.shown, key) || slices.Contains(s.shown, "*")
}

// Value is the entry's value as it may be shown: short, printable and without a query string.
func (s *Secrets) Value(e Entry) string {
	if !s.Shows(e.Key) {
		mac := hmac.New(sha256.New, s.key)
		mac.Write([]byte(e.Value))
		return "~" + hex.EncodeToString(mac.Sum(nil)[:4])
	}
	value, _, _ := strings.Cut(e.Value, "?")
	return Printable(value)
}

// Text is the descriptor as it may be shown.
func (s *Secrets) Text(d Descriptor) string {
	parts := make([]string, len(d))
	for i, entry := range d {
		parts[i] = Printable(entry.Key) + "=" + s.Value(entry)
	}
	return strings.Join(parts, ",")
}

// Subject keeps each value that can be shown whole, and a digest of the others.
func (s *Secrets) Subject(domain string, d Descriptor) Subject {
	subject := Subject{Domain: domain}
	for _, entry := range d {
		stored := StoredEntry{Key: entry.Key, Value: entry.Value}
		if !s.Shows(entry.Key) || s.Value(entry) != entry.Value {
			stored.Value, stored.Digest = "", entry.Digest()
		}
		subject.Entries = append(subject.Entries, stored)
	}
	return subject
}

// Redact turns the values into digests that may no longer be shown, though they could when the subject was stored.
func (s *Secrets) Redact(subject Subject) Subject {
	subject.Entries = slices.Clone(subject.Entries)
	for i, stored := range subject.Entries {
		if !stored.IsDigest() {
			subject.Entries[i] = s.Subject("", Descriptor{{stored.Key, stored.Value}}).Entries[0]
		}
	}
	return subject
}

// Printable shortens text and replaces control characters and bytes that are not UTF-8.
func Printable(text string) string {
	if len(text) > maxShownLength {
		text = text[:maxShownLength] + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
