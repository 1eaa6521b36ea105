package limiter

import (
	"github.com/ratelimitd/ratelimitd/internal/accounts"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// maxRecords is the most that a store takes in one transaction: each descriptor's own, and the account's.
const maxRecords = MaxItems + 1

// formerAddresses says where a descriptor's record may be under the spelling that the call has.
func (r *request) formerAddresses(asked, canonical, counted descriptor.Descriptor) (addresses []descriptor.Address) {
	for _, spelled := range r.domain.FormerSpellings(asked, rules.Match{Canonical: canonical, Counted: counted}) {
		addresses = append(addresses, spelled.Locate(r.domain.Name, r.domain.ShardBy))
	}
	return addresses
}

// expectFormer has the store check the records under former spellings along with the rest.
func (r *request) expectFormer() {
	expect := func(records []descriptor.Address) {
		for _, record := range records {
			if len(r.versions) < maxRecords {
				r.versionOf(record)
			}
		}
	}
	expect(r.formerAccount)
	for i := range r.items {
		expect(r.items[i].former)
	}
}

func (r *request) termsAt(record descriptor.Address) *store.Terms {
	for i := range r.versions {
		if r.versions[i].Record == record {
			return r.versions[i].Terms
		}
	}
	return nil
}

func (r *request) withFormer(current *store.Version, former []descriptor.Address) *store.Terms {
	terms := termsOf(current)
	for _, record := range former {
		terms = accounts.WithFormer(terms, r.termsAt(record), r.now)
	}
	return terms
}

// holderOf picks the record that has the terms, for a journal entry or a reservation, which can name only one.
func (r *request) holderOf(current descriptor.Address, former []descriptor.Address) descriptor.Address {
	for _, record := range former {
		if r.termsAt(current) == nil && r.termsAt(record) != nil {
			return record
		}
	}
	return current
}
