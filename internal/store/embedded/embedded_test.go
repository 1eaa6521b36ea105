package embedded

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
	. "github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

var quiet = slog.New(slog.DiscardHandler)

func open(t *testing.T, folder string, clock *Clock) *Store {
	t.Helper()
	s, err := Open(folder, quiet, Options{Clock: clock.Now})
	rig.Check(t, err)
	t.Cleanup(func() { _ = s.Close(t.Context()) })
	return s
}

func TestTheContractWithNoFile(t *testing.T) {
	Run(t, func(_ *testing.T, clock *Clock) (a, b store.Store) {
		s := New(Options{Clock: clock.Now})
		return s, s
	})
}

func TestTheContractWithAFile(t *testing.T) {
	Run(t, func(t *testing.T, clock *Clock) (a, b store.Store) {
		s := open(t, t.TempDir(), clock)
		return s, s
	})
}

// crash returns a folder with the file as it is on disk at this moment.
func crash(t *testing.T, s *Store) string {
	s.saver.writing.Lock()
	defer s.saver.writing.Unlock()
	content, err := os.ReadFile(s.saver.file.path)
	rig.Check(t, err)
	return filepath.Dir(rig.Write(t, fileName, string(content)))
}

func planOf(t *testing.T, s *Store, account int) string {
	terms, err := s.ReadRecord(t.Context(), Account(account))
	rig.Check(t, err)
	if terms == nil {
		return ""
	}
	return terms.Plan
}

func TestRecordsLongCountersAndTheirReceiptsOutlastTheProcess(t *testing.T) {
	folder, clock := filepath.Join(t.TempDir(), "made", "later"), new(Clock)
	s := open(t, folder, clock)
	short := NewCounter("short", 1, 10)
	short.Meter.Window = algorithms.Every(algorithms.Minute, 0)
	Do(t, s, short.Spend(1))
	s.saver.saveUsage()
	_, err := os.Stat(folder)
	rig.Expect(t, "the folder is made before it is needed", err == nil, false)

	for kind := range algorithms.KindCount {
		Do(t, s, Hourly(kind, 10).Spend(3))
	}
	slots := Hourly(algorithms.SlidingLog, 10)
	once := store.Txn{Ops: []store.Op{slots.Hold(7)}, Receipts: Receipts("r", 1)}
	Apply(t, s, once)
	SetTerms(t, s, Account(1), store.Terms{Plan: "pro"})
	rig.Check(t, s.Close(t.Context()))

	s = open(t, folder, clock)
	rig.Expect(t, "repeated", Apply(t, s, once).Repeated, true)
	Do(t, s, slots.Release(7))
	for kind := range algorithms.KindCount {
		rig.Expect(t, "left", Passing(t, 20, s, Hourly(kind, 10).Spend(1)), 7)
	}
	rig.Expect(t, "plan", planOf(t, s, 1), "pro")
	rig.Expect(t, "a minute's counter", Used(t, s, short), 0)
}

func TestAnOperatorsChangeIsOnDiskWhenItIsAnswered(t *testing.T) {
	clock, c := new(Clock), NewCounter("c", 1, 10)
	s := open(t, t.TempDir(), clock)
	Do(t, s, c.Spend(4))
	rig.Eventually(t, "usage is saved without being asked", func() bool {
		_, err := os.Stat(s.saver.file.path)
		return err == nil && Used(t, open(t, crash(t, s), clock), c) == 4
	})
	SetTerms(t, s, Account(1), store.Terms{Plan: "pro"})
	rig.Expect(t, "plan", planOf(t, open(t, crash(t, s), clock), 1), "pro")
	Do(t, s, c.Op(store.Reset, 0))
	rig.Expect(t, "usage", Used(t, open(t, crash(t, s), clock), c), 0)
	SetTerms(t, s, Account(1), store.Terms{})
	rig.Expect(t, "plan", planOf(t, open(t, crash(t, s), clock), 1), "")
}

func TestNoDecisionWaitsForTheDisk(t *testing.T) {
	s := open(t, t.TempDir(), new(Clock))
	s.saver.writing.Lock()
	defer s.saver.writing.Unlock()
	rig.Expect(t, "passed", Passing(t, 20, s, NewCounter("c", 1, 10).Spend(1)), 10)
	_, err := s.UpdateRecords(t.Context(), penalty(s, 1))
	rig.Check(t, err)
}

func penalty(s *Store, account int) store.Edit {
	until := s.Now().Time().Add(time.Hour + time.Duration(account)*time.Millisecond)
	ban := &store.Ban{Since: s.Now().Time(), Until: until, Forgotten: until, Limit: "minute"}
	return store.Edit{Subject: Account(account), Penalty: true, Change: func(terms *store.Terms) { terms.Ban = ban }}
}

func TestAFolderThatCannotBeWrittenServesLimitsAndRefusesChanges(t *testing.T) {
	blocker, clock := rig.Write(t, "a file", ""), new(Clock)
	folder, c := filepath.Join(blocker, "data"), NewCounter("c", 1, 10)
	s := open(t, folder, clock)
	rig.Expect(t, "passed", Passing(t, 20, s, c.Spend(1)), 10)
	_, editErr := s.UpdateRecords(t.Context(), store.Edit{Subject: Account(1), Change: func(terms *store.Terms) { terms.Plan = "pro" }})
	resetErr := s.Apply(t.Context(), &store.Txn{Ops: []store.Op{c.Op(store.Reset, 0)}}, new(store.Result))
	for _, err := range []error{editErr, resetErr} {
		rig.Expect(t, "refused, naming the flag", err != nil && strings.Contains(err.Error(), "--data-dir"), true)
	}
	rig.Expect(t, "nothing changed", planOf(t, s, 1) == "" && Used(t, s, c) == 10 && s.Health().Unsaved, true)

	rig.Check(t, os.Remove(blocker))
	rig.Eventually(t, "the usage is saved after all", func() bool { return !s.Health().Unsaved })
	rig.Check(t, s.Close(t.Context()))
	rig.Expect(t, "usage", Used(t, open(t, folder, clock), c), 10)
}

func TestALockedFileIsAClearError(t *testing.T) {
	folder, clock := t.TempDir(), new(Clock)
	first, rival := open(t, folder, clock), open(t, folder, clock)
	SetTerms(t, first, Account(1), store.Terms{Plan: "pro"})
	_, atStart := Open(folder, quiet, Options{})
	_, later := rival.UpdateRecords(t.Context(), store.Edit{Subject: Account(2), Change: func(terms *store.Terms) { terms.Plan = "pro" }})
	for _, err := range []error{atStart, later} {
		rig.Expect(t, "another process is named", err != nil && strings.Contains(err.Error(), "another process"), true)
	}
	rig.Expect(t, "plan", planOf(t, open(t, crash(t, first), clock), 1), "pro")
}

func TestADamagedFileIsAClearErrorOrLosesNothingAndIsNeverOverwritten(t *testing.T) {
	const accounts = 200
	clock := new(Clock)
	s := open(t, t.TempDir(), clock)
	var edits []store.Edit
	for account := range accounts {
		edits = append(edits, store.Edit{Subject: Account(account), Change: func(terms *store.Terms) { terms.Plan = "pro" }})
	}
	_, err := s.UpdateRecords(t.Context(), edits...)
	rig.Check(t, err)
	whole, err := os.ReadFile(s.saver.file.path)
	rig.Check(t, err)

	damaged := [][]byte{nil, []byte("not a database"), whole[:9000], bytes.Replace(whole, []byte(`"pro"`), []byte(`"pra"`), 1)}
	for page := 0; page < 24*4096 && page < len(whole); page += 4096 {
		for _, offset := range []int{0, 10, 20, 70} {
			flipped := bytes.Clone(whole)
			flipped[page+offset] ^= 0x55
			damaged = append(damaged, flipped)
		}
	}
	refused := 0
	for i, content := range damaged {
		path := rig.Write(t, fileName, string(content))
		opened, err := Open(filepath.Dir(path), quiet, Options{Clock: clock.Now})
		if err == nil {
			all, err := ListAll(t.Context(), opened, accounts, func() {})
			rig.Check(t, err)
			rig.Expect(t, "records in a file that opens", len(all.Records), accounts)
			rig.Check(t, opened.Close(t.Context()))
			continue
		}
		refused++
		after, _ := os.ReadFile(path)
		if !strings.Contains(err.Error(), "is damaged") || !bytes.Equal(after, content) {
			t.Errorf("damage %d: %v", i, err)
		}
	}
	rig.Expect(t, "some were refused", refused > 4, true)
}

func TestAFileOfALaterFormatIsLeftAlone(t *testing.T) {
	s := open(t, t.TempDir(), new(Clock))
	SetTerms(t, s, Account(1), store.Terms{Plan: "pro"})
	rig.Check(t, s.saver.file.db.Update(func(tx *bbolt.Tx) error { return metaBucket.in(tx).Put([]byte(versionKey), []byte("2")) }))
	_, err := Open(crash(t, s), quiet, Options{})
	rig.Expect(t, "a later version is named", err != nil && strings.Contains(err.Error(), "needs a later ratelimitd"), true)
}

func TestBansAreBoundedAndNeverPushOutAPlan(t *testing.T) {
	s := New(Options{Clock: new(Clock).Now})
	s.records.maxPenaltyBytes = 100_000
	SetTerms(t, s, Account(-1), store.Terms{Plan: "pro"})
	for account := -1; account < 2000; account++ {
		_, err := s.UpdateRecords(t.Context(), penalty(s, account))
		rig.Check(t, err)
	}
	rig.Expect(t, "within the bound", s.records.penaltyBytes <= 100_000 && s.Health().Lost.Bans > 1000, true)
	rig.Expect(t, "plan", planOf(t, s, -1), "pro")
}

func TestChangesPastTheCeilingAreRefused(t *testing.T) {
	s := New(Options{MaxRecordBytes: 1000})
	var err error
	for account := 0; err == nil && account < 10; account++ {
		_, err = s.UpdateRecords(t.Context(), store.Edit{Subject: Account(account), Change: func(terms *store.Terms) { terms.Plan = "pro" }})
	}
	rig.Expect(t, "refused", invalid.Is(err), true)
	rig.Expect(t, "clearing still works", SetTerms(t, s, Account(0), store.Terms{}), nil)
}

func TestNeitherReceiptsNorShortCountersEvictALongCounter(t *testing.T) {
	const kept = 900
	s := New(Options{MaxCounters: 1000})
	for i := range kept {
		Do(t, s, NewCounter(strconv.Itoa(i), 1, 10).Spend(1))
	}
	for i := range 5000 {
		short := NewCounter("short"+strconv.Itoa(i), 1, 10)
		short.Meter.Window = algorithms.Every(59*algorithms.Minute, s.Now())
		Apply(t, s, store.Txn{Ops: []store.Op{short.Spend(1)}, Receipts: Receipts(strconv.Itoa(i), 1)})
	}
	for i := range kept {
		rig.Expect(t, "a long counter's usage", Used(t, s, NewCounter(strconv.Itoa(i), 1, 10)), 1)
	}
}

func TestChangesAreRefusedOnceTheFileHasBeenRemoved(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "data")
	s := open(t, folder, new(Clock))
	SetTerms(t, s, Account(1), store.Terms{Plan: "pro"})
	rig.Check(t, os.RemoveAll(folder))
	_, err := s.UpdateRecords(t.Context(), store.Edit{Subject: Account(2), Change: func(terms *store.Terms) { terms.Plan = "pro" }})
	rig.Expect(t, "refused, and reported", err != nil && s.Health().Unsaved, true)
}
