package store

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

// A stored counter is little-endian: version (1 byte), At (7), Count (8),
// Previous (8) and expiry in Unix seconds (4). Each event of its log adds a time
// and an amount, a float64 each. The scripts write the same bytes.
const (
	counterVersion = 1
	headerSize     = 28
	entrySize      = 16
)

// A slot's name follows its event as an entry of its own, whose amount has the
// name in its low bits and slotExponent in its high ones. As a number that is
// about 1e-308, so a reader that knows no names can add it up and be unaffected.
const slotExponent = 1 << 52

// SlotBits is the amount of the entry that holds a slot's name.
func SlotBits(slot algorithms.SlotID) uint64 { return slotExponent | uint64(slot) }

// ErrUnreadableCounter means that a counter is damaged, or was written by a later version.
var ErrUnreadableCounter = errors.New("a counter is in an unknown format")

// ParseCounter reads a stored counter. It accepts exactly what the scripts do.
func ParseCounter(stored string) (algorithms.State, error) {
	if len(stored) < headerSize || stored[0] != counterVersion || (len(stored)-headerSize)%entrySize != 0 {
		return algorithms.State{}, ErrUnreadableCounter
	}
	word := func(offset int) uint64 { return binary.LittleEndian.Uint64([]byte(stored[offset : offset+8])) }
	number := func(offset int) float64 { return math.Float64frombits(word(offset)) }

	state := algorithms.State{At: algorithms.Micros(word(0) >> 8), Count: number(8), Previous: number(16)}
	sum := state.Count + state.Previous
	if isSane := sum > -1 && sum < 1e300; !isSane {
		return algorithms.State{}, ErrUnreadableCounter
	}
	if len(stored) > headerSize {
		state.Log = make([]algorithms.Event, 0, (len(stored)-headerSize)/entrySize+1)
	}
	for offset := headerSize; offset < len(stored); offset += entrySize {
		bits := word(offset + 8)
		if bits&^uint64(algorithms.MaxSlotID) == slotExponent && len(state.Log) > 0 {
			state.Log[len(state.Log)-1].Slot = algorithms.SlotID(bits) & algorithms.MaxSlotID
			continue
		}
		state.Log = append(state.Log, algorithms.Event{At: algorithms.Micros(number(offset)), Amount: math.Float64frombits(bits)})
	}
	return state, nil
}

// AppendCounter writes a counter as it is stored.
func AppendCounter(to []byte, state algorithms.State, expiry algorithms.Micros) []byte {
	order := binary.LittleEndian
	to = order.AppendUint64(to, uint64(state.At)<<8|counterVersion)
	to = order.AppendUint64(to, math.Float64bits(state.Count))
	to = order.AppendUint64(to, math.Float64bits(state.Previous))
	to = order.AppendUint32(to, uint32(min(expiry.Seconds(), math.MaxUint32)))
	for _, event := range state.Log {
		to = order.AppendUint64(to, math.Float64bits(float64(event.At)))
		to = order.AppendUint64(to, math.Float64bits(event.Amount))
		if event.Slot != 0 {
			to = order.AppendUint64(to, math.Float64bits(float64(event.At)))
			to = order.AppendUint64(to, SlotBits(event.Slot))
		}
	}
	return to
}

// CounterExpiry is when a counter that ParseCounter accepts may be forgotten.
func CounterExpiry(stored string) algorithms.Micros {
	return algorithms.Micros(binary.LittleEndian.Uint32([]byte(stored[24:headerSize]))) * algorithms.Second
}
