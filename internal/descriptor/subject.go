package descriptor

import "slices"

// Subject is a descriptor in a form that is safe to store and export.
type Subject struct {
	Domain  string        `json:"domain"`
	Entries []StoredEntry `json:"entries"`
}

// StoredEntry holds a value that may be shown, or else the entry's digest.
type StoredEntry struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Digest Digest `json:"digest,omitzero"`
}

// Locate gives the same address as the descriptor that the subject was made from.
func (s Subject) Locate(shardBy string) Address {
	digests := make([]Digest, len(s.Entries))
	for i, entry := range s.Entries {
		if digests[i] = entry.Digest; entry.Digest == (Digest{}) {
			digests[i] = Entry{entry.Key, entry.Value}.Digest()
		}
	}
	return locate(s.Domain, digests, slices.IndexFunc(s.Entries, func(e StoredEntry) bool { return e.Key == shardBy }))
}

// Home is the subject's address when no entry picks the shard.
func (s Subject) Home() Address { return s.Locate("") }

// Addresses lists every address that some shard_by could give the subject, Home first.
func (s Subject) Addresses() []Address {
	all := []Address{s.Home()}
	for _, entry := range s.Entries {
		if address := s.Locate(entry.Key); !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

// WithValuesOf fills in the values that s holds only as digests, where another form of the same subject has them.
func (s Subject) WithValuesOf(other Subject) Subject {
	s.Entries = slices.Clone(s.Entries)
	for i := range min(len(s.Entries), len(other.Entries)) {
		if s.Entries[i].IsDigest() && !other.Entries[i].IsDigest() {
			s.Entries[i] = other.Entries[i]
		}
	}
	return s
}

// IsDigest reports whether the entry's value is not known.
func (e StoredEntry) IsDigest() bool { return e.Digest != Digest{} }
