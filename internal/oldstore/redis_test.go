package store

import (
	"crypto/tls"
	"encoding/hex"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/certs"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

func scriptCalls(t rig.T, server *rig.Redis) int {
	_, rest, _ := strings.Cut(server.Do(t, "info", "commandstats"), "cmdstat_evalsha:calls=")
	count, _, _ := strings.Cut(rest, ",")
	calls, _ := strconv.Atoi(count)
	return calls
}

// These bytes are in users' Redis servers: a later release must still read them.
func TestFormatVersion1IsRead(t *testing.T) {
	server, clock := rig.StartRedis(t), newClock()
	r := open(t, server.URL(), func(o *RedisOptions) { o.Clock = clock.now })
	address := descriptor.Descriptor{{Key: "account", Value: "acme"}}.Locate("api", "account")
	counter, err := hex.DecodeString("01" + "00809828176506" + "0000000000001c40" + "0000000000000000" + "11e0496b")
	rig.Check(t, err)
	server.Do(t, "set", "rl:{sUF}ezilzg5nq9ubmmd7axTEWQ", counter)
	server.Do(t, "set", "rl:{sUF}!ezilzg5nq9ubmmd7axTEWQ", `1{"plan":"pro","anchor_day":15,"overrides":[{"limit":"day","amount":50}]}`+"\n"+`{"domain":"api","entries":[{"key":"account","value":"acme"}]}`)
	c := hourly(algorithms.FixedWindow, 10, 1).with(func(c *Charge) { c.Address = address })
	expect(t, "used", used(t, r, c), 7)
	b := &Batch{Guards: []Guard{{Address: address}}}
	rig.Check(t, r.Take(t.Context(), b))
	expect(t, "terms", b.Guards[0].Record.Plan+strconv.Itoa(b.Guards[0].Record.AnchorDay), "pro15")

	server.Do(t, "setrange", "rl:{sUF}ezilzg5nq9ubmmd7axTEWQ", 0, "\x02")
	expect(t, "a later format is left alone", take(t, r, c).Charges[0].Degraded, true)
}

func TestCountersExpireAndPlansDoNot(t *testing.T) {
	server := rig.StartRedis(t)
	r := open(t, server.URL())
	for kind := range algorithms.KindCount {
		for range 2 {
			c := take(t, r, hourly(kind, 10, 1).with(func(c *Charge) { c.Meter.Window.Start = algorithms.At(began) + hour/2 })).Charges[0]
			ttl := server.Client.PTTL(t.Context(), string(r.appendKey(nil, "", c.Address))).Val()
			if needed := (c.Meter.Expiry(c.State) - c.State.At).Duration(); ttl < needed-time.Minute || ttl > needed+time.Minute {
				t.Errorf("algorithm %d needs its counter for %v; the TTL is %v", kind, needed, ttl)
			}
		}
	}
	for terms, forever := range map[*Terms]bool{{Plan: "pro"}: true, {Ban: &Ban{Forgotten: time.Now().Add(time.Hour)}}: false} {
		setTerms(t, r, account(1), *terms)
		expect(t, "kept for ever", server.Client.TTL(t.Context(), string(r.appendKey(nil, recordMark, account(1).Home()))).Val() < 0, forever)
	}
}

func TestRedisIsAskedOnceForACallAndNotAtAllForAFreshDenial(t *testing.T) {
	server := rig.StartRedis(t)
	r := open(t, server.URL(), apart(newClock()))
	take(t, r, charge("a", 1, 1, 1), charge("b", 2, 5, 1), charge("c", 3, 5, 1))
	expect(t, "passed", crowd(t, 100, []Store{r}, charge("a", 1, 1, 1), charge("b", 2, 5, 1)), 0)
	expect(t, "script calls", scriptCalls(t, server), 1)
}

func TestBeingTurnedAwayAtStartIsAnErrorThatKeepsThePasswordOut(t *testing.T) {
	t.Parallel()
	ca, secure := rig.NewAuthority(t), rig.Addr(t)
	files := ca.Issue(t, "redis")
	server := rig.StartRedis(t, "--requirepass", "right", "--user", "limiter", "on", ">right", "~rl:*", "+@all", "-@dangerous",
		"--user", "reader", "on", ">right", "~*", "+@read", "+@connection",
		"--tls-port", rig.Port(secure), "--tls-cert-file", files.Cert, "--tls-key-file", files.Key, "--tls-ca-cert-file", ca.File)
	client := func(files certs.Files) *tls.Config {
		config, err := files.Client()
		rig.Check(t, err)
		return config
	}
	for _, c := range []struct {
		url   string
		tls   *tls.Config
		cause string
	}{
		{"redis://:right@" + server.Addr, nil, ""},
		{"redis://limiter:right@" + server.Addr + "/2", nil, ""},
		{"rediss://:right@" + secure, client(ca.Issue(t, "client")), ""},
		{"redis://:hunter2@" + server.Addr, nil, "WRONGPASS"},
		{"redis://" + server.Addr, nil, "NOAUTH"},
		{"redis://reader:right@" + server.Addr, nil, "NOPERM"},
		{"rediss://:hunter2@" + secure, nil, "certificate"},
		{"redis://:hunter2@" + server.Addr, client(files), "not rediss://"},
		{"redis://:hunter2%@" + server.Addr, nil, "malformed"},
		{"redis://user:1/hunter2@" + server.Addr, nil, "malformed"},
	} {
		r, err := OpenRedis(t.Context(), RedisOptions{URL: c.url, TLS: c.tls, Prefix: DefaultRedisPrefix, Timeout: 30 * time.Second, Logger: slog.New(slog.DiscardHandler)})
		if err == nil {
			expect(t, c.url+" is shared", take(t, r, charge("c", 1, 9, 1)).Charges[0].Degraded, false)
			rig.Check(t, r.Close(t.Context()))
		}
		if (err == nil) != (c.cause == "") || err != nil && (!strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: got %v, want %q", c.url, err, c.cause)
		}
	}
}

func TestThePasswordFileIsReadAgainOnReconnect(t *testing.T) {
	t.Parallel()
	server, file := rig.StartRedis(t, "--user", "limiter", "on", ">old", "~*", "+@all"), rig.Write(t, "password", "old\r\n")
	r, c := open(t, "redis://limiter@"+server.Addr, func(o *RedisOptions) { o.PasswordFile = file }), charge("c", 1, 9, 1)
	take(t, r, c)
	server.Do(t, "acl", "setuser", "limiter", "resetpass", ">new")
	server.Do(t, "client", "kill", "user", "limiter")
	rig.Eventually(t, "the old password fails", func() bool { return used(t, r, c) < 0 })
	rig.Check(t, os.WriteFile(file, []byte("new"), 0o600))
	rig.Eventually(t, "the new password works", func() bool { return used(t, r, c) == 1 })
}

func TestTheCensusOfDomainsFollowsRecordsAndIsRebuiltIfLost(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	knows := func(r *Redis, want bool) {
		rig.Eventually(t, "the census is right", func() bool { return !r.MayHaveRecords("other", r.Now()) && r.MayHaveRecords("api", r.Now()) == want })
	}
	a, b := open(t, server.URL()), open(t, server.URL())
	knows(b, false)
	expect(t, "trusted a second later", !b.MayHaveRecords("api", b.Now()+2*algorithms.Second), false)
	setTerms(t, a, account(1), Terms{Plan: "pro"})
	knows(b, true)
	rig.Check(t, errors.Join(a.Close(t.Context()), b.Close(t.Context())))
	server.Do(t, "del", a.censusKey())
	knows(open(t, server.URL()), true)
}

func TestAnEvictingRedisIsReported(t *testing.T) {
	var log rig.Log
	open(t, rig.StartRedis(t, "--maxmemory-policy", "volatile-lru").URL(), logTo(&log))
	expect(t, "reported", strings.Contains(log.String(), "volatile-lru"), true)
}

func synced(limit float64) Charge {
	return charge("c", 1, limit, 1).with(func(c *Charge) { c.Sync = hour })
}

func TestLeasesSpareRedisAndAdmitExactlyTheLimit(t *testing.T) {
	t.Parallel()
	server, clock := rig.StartRedis(t), newClock()
	options := apart(clock)
	a, b := open(t, server.URL(), options), open(t, server.URL(), options)
	passed := 0
	for i := range 20_000 {
		if take(t, []Store{a, b}[i%2], synced(1e9)).Passed {
			passed++
		}
	}
	if calls := scriptCalls(t, server); passed != 20_000 || calls > 10_000 {
		t.Errorf("%d passed, with %d script calls", passed, calls)
	}
	returned := func() {
		rig.Eventually(t, "Redis holds what was spent and no more", func() bool {
			clock.pass(hour) // each time, since a renewal may still be under way
			return a.leases.idle() && b.leases.idle() && a.ledger.unsettled()+b.ledger.unsettled() == 0 && used(t, a, synced(1e9)) == float64(passed)
		})
	}
	returned()
	if passed += crowd(t, 8000, []Store{a, b}, synced(25_000)); passed > 25_000 {
		t.Fatalf("%d passed a limit of 25,000", passed)
	}
	returned()
	for take(t, a, synced(25_000)).Passed {
		passed++
	}
	returned()
	expect(t, "passed in the end", passed+crowd(t, 25_100-passed, []Store{a}, synced(25_000).with(func(c *Charge) { c.Sync = 0 })), 25_000)
}

func (l *leases) idle() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return len(l.held) == 0
}

func TestClosingReturnsLeases(t *testing.T) {
	options := apart(newClock())
	a, b := open(t, standalone.URL(), options), open(t, standalone.URL(), options)
	spent := 0.0
	rig.Eventually(t, "a slice is leased", func() bool {
		spent += float64(crowd(t, 50, []Store{a}, synced(1e6)))
		return used(t, b, synced(1e6)) > spent
	})
	rig.Check(t, a.Close(t.Context()))
	expect(t, "used", used(t, b, synced(1e6)), spent)
}

func TestAFloodOfNewKeysStaysWithinTheCapAndSparesABusyCounter(t *testing.T) {
	m := NewMemory(1024, newClock().now)
	expect(t, "passed", crowd(t, 6, []Store{m}, charge("busy", 1, 5, 1)), 5)
	for i := range 50_000 {
		take(t, m, charge(strconv.Itoa(i), 1, 5, 1))
	}
	expect(t, "the busy counter passed", take(t, m, charge("busy", 1, 5, 1)).Passed, false)
	expect(t, "counters held", m.counters.size(), 1024)
}

func TestExpiredCountersMakeRoom(t *testing.T) {
	clock := newClock()
	m := NewMemory(DefaultMemoryCounters, clock.now)
	for i := range 20_000 {
		clock.pass(hour / 100)
		take(t, m, hourly(algorithms.FixedWindow, 5, 1).with(func(c *Charge) { c.ID = descriptor.Sum(strconv.Itoa(i)) }))
	}
	if held := m.counters.size(); held > 1000 {
		t.Errorf("%d counters are held for 100 live ones", held)
	}
}

func (t *table[V]) size() (slots int) {
	for i := range t.stripes {
		slots += len(t.stripes[i].slots)
	}
	return slots
}
