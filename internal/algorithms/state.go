package algorithms

import (
	"encoding/binary"
	"errors"
	"math"
)

// State is one counter. The zero State is an unused counter.
type State struct {
	At       Micros  // when Count was true
	Count    float64 // usage
	Previous float64 // the last window's usage, or an adaptive factor in percent
	// Log is shared between copies of a State: append to it or replace it, but never edit it.
	Log []Event
}

// Event is an amount at a time.
type Event struct {
	At     Micros
	Amount float64
	Slot   SlotID // set if the event is a concurrency slot
}

// SlotID names a concurrency slot. It is from 1 to MaxSlotID.
type SlotID uint64

// MaxSlotID is the largest name that a stored log can hold.
const MaxSlotID SlotID = 1<<48 - 1

// The stored form, written by Lua: version (1 byte), At (7), Count (8),
// Previous (8) and expiry in Unix seconds (4), then 16 bytes an Event; all little-endian.
const (
	formatVersion = 1
	headerSize    = 28
	eventSize     = 16
)

// ParseState reads a counter as Redis holds it. An empty string is an unused counter.
func ParseState(stored string) (State, error) {
	if stored == "" {
		return State{}, nil
	}
	if len(stored) < headerSize || stored[0] != formatVersion || (len(stored)-headerSize)%eventSize != 0 {
		return State{}, errors.New("a counter is in an unknown format")
	}
	word := func(offset int) uint64 { return binary.LittleEndian.Uint64([]byte(stored[offset : offset+8])) }
	number := func(offset int) float64 { return math.Float64frombits(word(offset)) }
	s := State{At: Micros(word(0) >> 8), Count: number(8), Previous: number(16)}
	if len(stored) > headerSize {
		s.Log = make([]Event, 0, (len(stored)-headerSize)/eventSize+1)
	}
	for offset := headerSize; offset < len(stored); offset += eventSize {
		s.Log = append(s.Log, Event{At: Micros(number(offset)), Amount: number(offset + 8)})
	}
	return s, nil
}
