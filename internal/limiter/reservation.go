package limiter

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"math"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// A reservation is its own record: the counters that were charged, by how much
// and when. So reserving stores nothing more, and any replica can settle. It is
// a header, its lines, and a checksum; it holds digests but no values.
type reservationHeader struct {
	Version uint8
	ID      descriptor.Digest
	Expires algorithms.Micros
}

type reservationLine struct {
	descriptor.Address
	Meter     algorithms.Meter
	OnFailure store.FailurePolicy
	Slot      bool // a concurrency slot, which settling frees
	Times     uint16
	Charged   float64
	At        algorithms.Micros
}

const reservationVersion = 1

// Reservation describes what an allowed Reserve call was charged, for Settle.
func (v *Verdict) Reservation(call *Call) string {
	header := reservationHeader{Version: reservationVersion, ID: descriptor.Sum(rand.Text()), Expires: v.Now + requestIDLife}
	if len(v.Checks) == 0 { // nothing was charged, so it is never too late
		header.Expires = math.MaxInt64
	}
	lines := make([]reservationLine, len(v.batch.Charges))
	for i := range v.Checks {
		check := &v.Checks[i]
		c, asked := &v.batch.Charges[check.charge], v.demands[check.charge].cost
		line := reservationLine{
			Address: c.Address, Meter: c.Meter, OnFailure: c.OnFailure, Slot: check.Limit.Algorithm == rules.Concurrency,
			Times: uint16(max(1, asked/max(1, check.Cost))), Charged: c.Charged + c.Recorded, At: c.State.At,
		}
		if at, repeated := v.firstTry(c.Tag); repeated {
			line.Charged, line.At = asked, at
		}
		if line.Charged > 0 || asked == 0 {
			lines[check.charge] = line
			header.Expires = max(header.Expires, line.At+min(c.Meter.Window.Span(), algorithms.For(rules.MaxHold)))
		}
	}
	if call.RequestID != "" && len(v.Checks) > 0 { // a retry must get a reservation that settles only once with the first
		at, _ := v.firstTry(v.batch.Charges[0].Tag)
		header.ID = requestReceipt(call, v).With(descriptor.Sum(at.Time().String()))
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, header) // fixed-size values always encode
	for _, line := range lines {
		if line.Times > 0 {
			encoded, _ = binary.Append(encoded, binary.LittleEndian, line)
		}
	}
	checksum := descriptor.Sum(string(encoded))
	return base64.RawURLEncoding.EncodeToString(append(encoded, checksum[:]...))
}

// firstTry is when the slot's receipt was written, and whether that was by an earlier try.
func (v *Verdict) firstTry(tag descriptor.Tag) (at algorithms.Micros, repeated bool) {
	for i := range v.batch.Charges {
		if c := &v.batch.Charges[i]; c.Mode&store.Receipt != 0 && c.Tag == tag && len(c.State.Log) > 0 {
			return c.State.Log[0].At, c.Used > 0
		}
	}
	return 0, false
}

func parseReservation(token string) (header reservationHeader, lines []reservationLine, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(token)
	size := len(raw) - len(descriptor.Digest{})
	if err != nil || size < binary.Size(header) || descriptor.Sum(string(raw[:size])) != descriptor.Digest(raw[size:]) {
		return header, nil, false
	}
	reader := bytes.NewReader(raw[:size])
	lines = make([]reservationLine, (size-binary.Size(header))/binary.Size(reservationLine{}))
	ok = binary.Read(reader, binary.LittleEndian, &header) == nil && binary.Read(reader, binary.LittleEndian, lines) == nil
	seen := map[descriptor.Digest]bool{}
	for _, line := range lines {
		ok = ok && line.Meter.Valid() && line.Charged >= 0 && line.Charged <= 2*algorithms.MaxAmount && line.At > 0 && !seen[line.ID]
		seen[line.ID] = true
	}
	return header, lines, ok && header.Version == reservationVersion && len(lines) <= MaxItems
}

// Settlement is what came of settling.
type Settlement struct {
	Repeated bool // it had been settled before
	Expired  bool // the estimate stands
	Degraded bool
}

// Settle replaces a reservation's estimate with the actual amount, if that is
// given, and frees its concurrency slots. It takes effect once.
func (l *Limiter) Settle(ctx context.Context, reservation string, actual *uint64) (Settlement, error) {
	header, lines, ok := parseReservation(reservation)
	if !ok {
		return Settlement{}, Invalid("the reservation is not one that Reserve gave out")
	}
	now := l.store.Now()
	if now >= header.Expires {
		return Settlement{Expired: true}, nil
	}
	var b store.Batch
	for _, line := range lines {
		c := store.Charge{Address: line.Address, Meter: line.Meter, OnFailure: line.OnFailure, When: line.At}
		if line.Slot {
			c.Spent = -line.Charged
		} else if actual != nil {
			c.Spent = math.Min(amount(*actual)*float64(line.Times), 2*algorithms.MaxAmount) - line.Charged
		}
		b.Charges = append(b.Charges, c)
	}
	// The receipt outlives any reservation that a retried Reserve could have been given.
	addReceipts(&b, header.ID.With(descriptor.Sum("settled")), min(header.Expires-now, algorithms.For(rules.MaxHold))+requestIDLife)
	if err := l.store.Take(ctx, &b); err != nil {
		return Settlement{}, err
	}
	settlement := Settlement{Repeated: b.Repeated}
	for i := range b.Charges {
		settlement.Degraded = settlement.Degraded || b.Charges[i].Degraded
	}
	return settlement, nil
}
