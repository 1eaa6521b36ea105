package store

import (
	"context"
	_ "embed" // for decide.lua
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

var (
	//go:embed decide.lua
	decideLua string
	//go:embed decide_plain.lua
	decidePlainLua string
)

type script struct{ source, hash string }

func newScript(source string) *script { return &script{source, redis.NewScript(source).Hash()} }

var plainScript = newScript(decidePlainLua)

// isPlain reports whether plainScript can decide the batch.
func (b *Batch) isPlain() bool {
	for i := range b.Charges {
		c := &b.Charges[i]
		if w := &c.Meter.Window; c.Meter.Kind != algorithms.FixedWindow || w.Before != w.Length || w.After != w.Length ||
			c.Mode != Gate || c.Cost == 0 || c.Cost != c.Need || c.Spent != 0 {
			return false
		}
	}
	return !b.Refused && b.Plans == nil && !slices.ContainsFunc(b.Guards, func(g Guard) bool { return g.Record != nil })
}

// scripts has a script for each set of algorithms, since Redis builds every
// function in a script anew on each call.
var scripts = func() (all [1 << algorithms.KindCount]func() *script) {
	for kinds := range all {
		all[kinds] = sync.OnceValue(func() *script {
			var source strings.Builder
			source.WriteString("local advances, adds = {}, {}\n")
			for kind := range algorithms.KindCount {
				if kinds&(1<<kind) != 0 {
					fmt.Fprintf(&source, "do\n%sadvances[%d], adds[%[2]d] = advance, add\nend\n", kind.Lua(), kind)
				}
			}
			return newScript(source.String() + decideLua)
		})
	}
	return all
}()

// A counter's key is <prefix>{<tag>}<digest>; a record's has recordMark before the digest.
const recordMark = "!"

func appendTag(key []byte, tag descriptor.Tag) []byte {
	const digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	return append(key, '{', digits[tag>>12&63], digits[tag>>6&63], digits[tag&63], '}')
}

func (r *Redis) appendKey(key []byte, mark string, address descriptor.Address) []byte {
	key = append(appendTag(append(key, r.options.Prefix...), address.Tag), mark...)
	return base64.RawURLEncoding.AppendEncode(key, address.ID[:])
}

func (r *Redis) namedKey(tag descriptor.Tag, name string) string {
	return string(appendTag([]byte(r.options.Prefix), tag)) + name
}

func appendNumbers(packed []byte, numbers ...float64) []byte {
	for _, number := range numbers {
		packed = binary.LittleEndian.AppendUint64(packed, math.Float64bits(number))
	}
	return packed
}

// encode lays out the job's keys and arguments, as decide.lua reads them.
func (r *Redis) encode(j *job) {
	buffer, ends := j.buffer[:0], make([]int, 0, 16)
	for i := range j.Charges {
		buffer = r.appendKey(buffer, "", j.Charges[i].Address)
		ends = append(ends, len(buffer))
	}
	for _, guard := range j.Guards {
		buffer = r.appendKey(buffer, recordMark, guard.Address)
		ends = append(ends, len(buffer))
	}

	if j.isPlain() {
		j.script, j.foldable = plainScript, true
		for i := range j.Charges {
			c := &j.Charges[i]
			buffer = appendNumbers(buffer, c.Meter.Burst, c.Cost, float64(c.Meter.Window.Start), float64(c.Meter.Window.Length))
		}
	} else {
		buffer = j.appendCharges(buffer)
	}
	ends = append(ends, len(buffer))

	withoutTerms := len(ends)
	for _, guard := range j.Guards {
		buffer = append(buffer, guard.Record.encodedTerms()...)
		ends = append(ends, len(buffer))
	}
	for _, plan := range j.Plans {
		buffer = append(buffer, planOnly(plan)...)
		ends = append(ends, len(buffer))
	}
	for len(ends) > withoutTerms && ends[len(ends)-1] == ends[len(ends)-2] {
		ends = ends[:len(ends)-1]
	}

	j.buffer, j.payload = buffer, string(buffer)
	start := 0
	for _, end := range ends {
		j.arguments, start = append(j.arguments, j.payload[start:end]), end
	}
}

func (j *job) appendCharges(buffer []byte) []byte {
	var refused byte
	if j.Refused {
		refused = 1
	}
	buffer = append(binary.LittleEndian.AppendUint16(buffer, uint16(len(j.Charges))), byte(len(j.Plans)), refused)
	kinds := 0
	j.foldable = true
	for i := range j.Charges {
		c := &j.Charges[i]
		m, w := &c.Meter, &c.Meter.Window
		kinds |= 1 << m.Kind
		j.foldable = j.foldable && c.Spent == 0 && c.Mode&Receipt == 0
		buffer = appendNumbers(append(buffer, byte(m.Kind), byte(c.Mode), c.Plan),
			c.Need, c.Cost, c.Spent, float64(c.When), m.Limit, m.Burst, m.MinPercent, m.MaxPercent,
			float64(w.Start), float64(w.Before), float64(w.Length), float64(w.After))
	}
	j.script = scripts[kinds]()
	return buffer
}

// command runs the job and those folded into it, at the given time, or at Redis's if that is 0.
// Strings go by pointer, which saves an allocation each.
func (j *job) command(ctx context.Context, clock algorithms.Micros) *redis.Cmd {
	keys := len(j.Charges) + len(j.Guards)
	j.wire = append(j.wire[:0], "evalsha", &j.script.hash, keys)
	if j.withSource {
		j.wire[0], j.wire[1] = "eval", &j.script.source
	}
	for i := range j.arguments {
		if i == keys {
			j.header = string(binary.LittleEndian.AppendUint16(appendNumbers(make([]byte, 0, 10), float64(clock)), uint16(len(j.folded))))
			j.wire = append(j.wire, &j.header)
		}
		j.wire = append(j.wire, &j.arguments[i])
	}
	return redis.NewCmd(ctx, j.wire...)
}

// replay works out each folded job's result from what the script read.
func (r *Redis) replay(leader *job, command *redis.Cmd) error {
	reply, _ := command.Val().([]any)
	counters := len(leader.Charges)
	if len(reply) <= counters {
		return errors.New("the script's reply is malformed")
	}
	value := func(i int) string { text, _ := reply[min(i, len(reply)-1)].(string); return text }
	clock, _ := reply[len(reply)-1].(int64)
	now := algorithms.Micros(clock)
	leader.answeredAt = now

	var err error
	leader.prove(func(i int) *Record {
		record, parseErr := r.sawRecord(leader.Guards[i], value(counters+i), now)
		err = errors.Join(err, parseErr)
		return record
	})
	for i := 0; i < counters && err == nil; i++ {
		leader.Charges[i].State, err = algorithms.ParseState(value(i))
	}
	if err != nil {
		return err
	}
	previous := leader
	for _, j := range leader.folded {
		j.Result = leader.Result
		copy(j.Guards, leader.Guards)
		if !j.Stale {
			for i := range j.Charges {
				j.Charges[i].State = previous.Charges[i].State
			}
			j.decide(now)
			previous = j
		}
	}
	if !leader.Stale {
		r.sawCounters(leader, previous, now)
	}
	return nil
}
