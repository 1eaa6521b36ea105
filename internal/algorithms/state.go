package algorithms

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
