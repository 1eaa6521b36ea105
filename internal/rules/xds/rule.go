package xds

import (
	"slices"

	configv3 "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/protobuf/proto"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// rule is one place in a domain's tree, with what a feed says of it. A feed is accepted or refused rule by rule.
type rule struct {
	domain string
	path   descriptor.Descriptor
	// settings is the message whose modes and metadata hold.
	settings *configv3.RateLimitDescriptor
	limits   []*configv3.RateLimitPolicy
	// hasClash means that the feed gave the place limits in different modes, and that the milder ones were left out.
	hasClash bool
}

func (r *rule) id() descriptor.Digest {
	parts := []string{r.domain}
	for _, entry := range r.path {
		parts = append(parts, entry.Key, entry.Value)
	}
	return descriptor.Sum(parts...)
}

// strictness is how readily a message's limit denies a call.
type strictness int

const (
	noLimit strictness = iota
	shadowLimit
	quotaLimit
	hardLimit
)

func strictnessOf(message *configv3.RateLimitDescriptor) strictness {
	switch {
	case message.GetRateLimit() == nil:
		return noLimit
	case message.GetShadowMode():
		return shadowLimit
	case message.GetQuotaMode():
		return quotaLimit
	}
	return hardLimit
}

// merge takes in a message for the rule's place. Modes come from the message that has the limit,
// because Envoy Gateway sets shadow_mode on all of a rule's chain, which another rule may share.
func (r *rule) merge(message *configv3.RateLimitDescriptor) {
	held, offered := strictnessOf(r.settings), strictnessOf(message)
	limit := message.GetRateLimit()
	if held != offered && min(held, offered) != noLimit {
		r.hasClash = true
	}
	isRepeat := slices.ContainsFunc(r.limits, func(other *configv3.RateLimitPolicy) bool { return proto.Equal(other, limit) })
	switch {
	case offered == noLimit:
	case offered > held:
		r.settings = message
		r.limits = []*configv3.RateLimitPolicy{limit}
	case offered == held && !isRepeat:
		r.limits = append(r.limits, limit)
	}
}

// ruleList holds a feed's rules in the order in which they first came, which decides between wildcards.
type ruleList struct {
	inOrder []*rule
	byID    map[descriptor.Digest]*rule
}

func (l *ruleList) add(r *rule) {
	if l.byID == nil {
		l.byID = map[descriptor.Digest]*rule{}
	}
	l.inOrder = append(l.inOrder, r)
	l.byID[r.id()] = r
}

// addResource merges the messages that name one place. Envoy Gateway sends a chain for each of a policy's
// rules, so a Distinct and an Exact rule on one network both start with the same key and value.
func (l *ruleList) addResource(resource *configv3.RateLimitConfig) {
	// A domain with no rules still takes the limits that calls bring.
	l.addMessage(resource.GetDomain(), nil, &configv3.RateLimitDescriptor{Descriptors: resource.GetDescriptors()})
}

func (l *ruleList) addMessage(domain string, path descriptor.Descriptor, message *configv3.RateLimitDescriptor) {
	// A leaf with no limit is a rule too: it spares its value the limit on the key alone.
	if message.GetRateLimit() != nil || len(message.GetDescriptors()) == 0 {
		place := &rule{domain: domain, path: path}
		if known := l.byID[place.id()]; known != nil {
			place = known
		} else {
			l.add(place)
		}
		place.merge(message)
	}
	for _, child := range message.GetDescriptors() {
		childPath := append(slices.Clip(path), descriptor.Entry{Key: child.GetKey(), Value: child.GetValue()})
		l.addMessage(domain, childPath, child)
	}
}
