package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const (
	seenRecords = 1 << 15
	recallFor   = 3600 * algorithms.Second // after that, a record is the first to make room
	scanRounds  = 100                      // bounds one page's work among millions of counters
)

// Recall implements Store. However old a record is, it is the best guess.
func (r *Redis) Recall(id descriptor.Digest) (*Record, bool) {
	defer r.records.unlock(r.records.lock(stripeFor(id)))
	if slot := r.records.find(id, 0); slot != nil {
		return slot.value, true
	}
	return nil, false
}

// recordIsFresh reports whether Redis has shown the record within freshFor.
func (r *Redis) recordIsFresh(id descriptor.Digest, now algorithms.Micros) bool {
	defer r.records.unlock(r.records.lock(stripeFor(id)))
	return r.records.find(id, now+recallFor-freshFor) != nil
}

func (r *Redis) remember(id descriptor.Digest, record *Record, now algorithms.Micros) {
	defer r.records.unlock(r.records.lock(stripeFor(id)))
	slot := r.records.claim(id, now)
	slot.value, slot.expiry = record, now+recallFor
}

// sawRecord parses what a script found at a guard. The usual case, no record
// where none was expected, is remembered only for an account.
func (r *Redis) sawRecord(guard Guard, stored string, now algorithms.Micros) (record *Record, err error) {
	if stored == "" && guard.Record == nil && !guard.Account {
		return nil, nil
	}
	if record = guard.Record; record == nil || !strings.HasPrefix(stored, record.terms) {
		if record, err = parseRecord(stored); err != nil {
			return nil, err
		}
	}
	r.remember(guard.ID, record, now)
	return record, nil
}

// Read implements Store.
func (r *Redis) Read(ctx context.Context, subject descriptor.Subject) (*Record, error) {
	_, record, err := r.read(ctx, string(r.appendKey(nil, recordMark, subject.Home())))
	if err != nil {
		return nil, unavailable(err)
	}
	return record, nil
}

func (r *Redis) read(ctx context.Context, key string) (stored string, record *Record, err error) {
	topology := r.topology.Load()
	if topology == nil {
		return "", nil, errNotConnected
	}
	if stored, err = topology.client.Get(ctx, key).Result(); err == nil || errors.Is(err, redis.Nil) {
		record, err = parseRecord(stored)
	}
	return stored, record, err
}

// swapRecord sets or deletes a key, if it holds ARGV[3] where that is given.
const swapRecord = `
if ARGV[3] and (redis.call('GET', KEYS[1]) or '') ~= ARGV[3] then return 0 end
if ARGV[1] == '' then
  redis.call('DEL', KEYS[1])
elseif ARGV[2] == '0' then
  redis.call('SET', KEYS[1], ARGV[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1`

// once is a command that go-redis does not send again when its reply is lost.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func (r *Redis) swap(ctx context.Context, key string, record *Record, expected ...any) (bool, error) {
	command := redis.NewCmd(ctx, append([]any{"eval", swapRecord, 1, key, record.encode(), r.lifetime(record)}, expected...)...)
	command.SetFirstKeyPos(3)
	_ = r.topology.Load().client.Process(ctx, once{command}) // the command has the error
	return command.Bool()
}

// Update implements Store. A record is kept at each address that any shard_by
// could give it, so that it is always in the slot of its counters.
func (r *Redis) Update(ctx context.Context, subject descriptor.Subject, change func(*Terms)) (*Record, error) {
	addresses := subject.Addresses()
	keys := make([]string, len(addresses))
	for i, address := range addresses {
		if shard, err := r.route(address.Tag); err != nil || shard.down.Load() {
			return nil, unavailable(cmp.Or(err, errDown))
		}
		keys[i] = string(r.appendKey(nil, recordMark, address))
	}
	var record *Record
	err := r.enrol(ctx, subject.Domain)
	if err == nil {
		record, err = r.updateKeys(ctx, keys, func(old *Record) *Record { return old.revise(subject, r.Now().Time(), change) })
	}
	if err != nil {
		return nil, unavailable(err)
	}
	r.remember(addresses[0].ID, record, r.Now())
	return record, nil
}

func (r *Redis) updateKeys(ctx context.Context, keys []string, revise func(*Record) *Record) (record *Record, err error) {
	for swapped := false; !swapped; {
		stored, old, err := r.read(ctx, keys[0])
		if err != nil {
			return nil, err
		}
		record = revise(old)
		if swapped, err = r.swap(ctx, keys[0], record, stored); err != nil {
			return nil, err
		}
	}
	// Copy until the original stands still, so that racing updates leave no old copy behind.
	for copied := len(keys) == 1; !copied; {
		for _, key := range keys[1:] {
			if _, err := r.swap(ctx, key, record); err != nil {
				return nil, err
			}
		}
		stored, latest, err := r.read(ctx, keys[0])
		if err != nil {
			return nil, err
		}
		copied, record = stored == record.encode(), latest
	}
	return record, nil
}

// lifetime is a record's TTL in milliseconds, or 0 for none.
func (r *Redis) lifetime(record *Record) int64 {
	if record != nil {
		if expiry, expires := record.expiry(); expires {
			return max(0, expiry.Sub(r.Now().Time()).Milliseconds()) + 1
		}
	}
	return 0
}

var globCharacter = regexp.MustCompile(`[*?\[\]\\]`)

// Records implements Store. The cursor is a SCAN cursor and the primary it belongs to.
func (r *Redis) Records(ctx context.Context, cursor string, size int) (page []*Record, next string, err error) {
	nodes, err := r.primaries(ctx)
	if err != nil {
		return nil, "", unavailable(err)
	}
	var position uint64
	if cursor != "" {
		number, addr, _ := strings.Cut(cursor, "@")
		at := slices.IndexFunc(nodes, func(node *redis.Client) bool { return node.Options().Addr == addr })
		if position, err = strconv.ParseUint(number, 10, 64); err != nil || at < 0 {
			return nil, "", ErrBadCursor
		}
		nodes = nodes[at:]
	}
	pattern := globCharacter.ReplaceAllString(r.options.Prefix, `\$0`) + "{???}" + recordMark + "*"
	for round := 0; round < scanRounds && len(page) < size; round++ {
		var keys []string
		if keys, position, err = nodes[0].Scan(ctx, position, pattern, int64(size)).Result(); err == nil {
			page, err = r.appendRecords(ctx, page, keys)
		}
		if err != nil {
			return nil, "", unavailable(err)
		}
		if position == 0 {
			if nodes = nodes[1:]; len(nodes) == 0 {
				return page, "", nil
			}
		}
	}
	return page, fmt.Sprintf("%d@%s", position, nodes[0].Options().Addr), nil
}

func (r *Redis) primaries(ctx context.Context) (nodes []*redis.Client, err error) {
	topology := r.topology.Load()
	if topology == nil {
		return nil, errNotConnected
	}
	var mutex sync.Mutex
	err = topology.eachPrimary(ctx, func(_ context.Context, node *redis.Client) error {
		mutex.Lock()
		defer mutex.Unlock()
		nodes = append(nodes, node)
		return nil
	})
	slices.SortFunc(nodes, func(a, b *redis.Client) int { return cmp.Compare(a.Options().Addr, b.Options().Addr) })
	return nodes, err
}

// appendRecords reads the keys and keeps the originals, not their copies.
func (r *Redis) appendRecords(ctx context.Context, page []*Record, keys []string) ([]*Record, error) {
	pipeline := r.topology.Load().client.Pipeline()
	values := make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		values[i] = pipeline.Get(ctx, key)
	}
	_, _ = pipeline.Exec(ctx) // each command carries its own error
	for i, value := range values {
		if errors.Is(value.Err(), redis.Nil) {
			continue
		}
		record, err := parseRecord(value.Val())
		if err = cmp.Or(value.Err(), err); err != nil {
			return nil, err
		}
		if record != nil && keys[i] == string(r.appendKey(nil, recordMark, record.Subject.Home())) {
			page = append(page, record)
		}
	}
	return page, nil
}
