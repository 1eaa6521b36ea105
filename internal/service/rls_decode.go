package service

import (
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// message walks the fields of one encoded message, which is data[at:end].
type message struct {
	data    []byte
	at, end int
	broken  *bool

	// The current field. Its tag holds its wire type, so one of the wrong type is skipped.
	tag        uint64
	value      uint64
	from, upTo int
}

func varint(number protowire.Number) uint64 { return protowire.EncodeTag(number, protowire.VarintType) }
func sized(number protowire.Number) uint64  { return protowire.EncodeTag(number, protowire.BytesType) }

func (m *message) next() bool {
	if m.at >= m.end || *m.broken {
		return false
	}
	number, kind, tagSize := protowire.ConsumeTag(m.data[m.at:m.end])
	rest, size := m.data[m.at+max(0, tagSize):m.end], -1
	var content []byte
	switch m.tag = protowire.EncodeTag(number, kind); {
	case tagSize < 0:
	case kind == protowire.VarintType:
		m.value, size = protowire.ConsumeVarint(rest)
	case kind == protowire.BytesType:
		content, size = protowire.ConsumeBytes(rest)
	default:
		size = protowire.ConsumeFieldValue(number, kind, rest)
	}
	m.at += tagSize + size
	m.from, m.upTo, *m.broken = m.at-len(content), m.at, size < 0
	return size >= 0
}

func (m *message) nested() message {
	return message{data: m.data, at: m.from, end: m.upTo, broken: m.broken}
}

// wrapped reads the current field as a google.protobuf.UInt64Value or UInt32Value.
func (m *message) wrapped() (value uint64) {
	for wrapper := m.nested(); wrapper.next(); {
		if wrapper.tag == varint(1) {
			value = wrapper.value
		}
	}
	return value
}

// decode reads an envoy.service.ratelimit.v3.RateLimitRequest. It stops just
// past each ceiling, which the limiter then reports.
func (e *exchange) decode() error {
	// Every string of the call is a piece of this one. It can share the request's
	// memory, which spares a large call a copy, because that is never written again.
	text := unsafe.String(unsafe.SliceData(e.request), len(e.request))
	broken := false
	e.call, e.entries = limiter.Call{Items: e.call.Items[:0]}, e.entries[:0]
	for request := (message{data: e.request, end: len(e.request), broken: &broken}); request.next(); {
		switch {
		case request.tag == sized(1):
			e.call.Domain = text[request.from:request.upTo]
		case request.tag == sized(2) && len(e.call.Items) <= limiter.MaxItems:
			e.call.Items = append(e.call.Items, e.decodeItem(request.nested(), text))
		case request.tag == varint(3):
			e.call.Cost = uint64(uint32(request.value))
		}
	}
	if broken {
		return invalid.Error("the request is not a valid protobuf message")
	}
	return nil
}

func (e *exchange) decodeItem(m message, text string) (item limiter.Item) {
	first := len(e.entries)
	for m.next() {
		switch {
		case m.tag == sized(1) && len(e.entries)-first <= rules.MaxEntries:
			var entry descriptor.Entry
			for field := m.nested(); field.next(); {
				switch field.tag {
				case sized(1):
					entry.Key = text[field.from:field.upTo]
				case sized(2):
					entry.Value = text[field.from:field.upTo]
				}
			}
			e.entries = append(e.entries, entry)
		case m.tag == sized(2):
			item.Override = decodeOverride(m.nested())
		case m.tag == sized(3):
			item.Cost, item.HasCost = m.wrapped(), true
		case m.tag == varint(4):
			item.Refund = m.value != 0
		}
	}
	item.Descriptor = e.entries[first:len(e.entries):len(e.entries)]
	return item
}

func decodeOverride(m message) *limiter.Override {
	override := &limiter.Override{Period: rules.Period{Multiplier: 1}}
	for m.next() {
		switch m.tag {
		case varint(1):
			override.Amount = uint32(m.value)
		case varint(2):
			override.Period.Unit = rules.Unit(min(m.value, 255))
		case sized(3):
			override.Period.Multiplier = uint32(m.wrapped())
		}
	}
	return override
}
