package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

var errTooSlow = errors.New("no answer in time")

// job is the part of a batch that one script call decides. It has its own
// copy of the charges, because it may outlive a caller who stops waiting.
type job struct {
	Batch
	tag                   descriptor.Tag
	ctx                   context.Context
	adjusts               bool  // it has no caller, and goes on the ledger if it fails
	again                 bool  // an earlier try may have run
	chargeFrom, guardFrom []int // positions in the caller's batch

	script    *script
	buffer    []byte
	payload   string // all of the arguments: equal payloads can be folded
	arguments []string
	foldable  bool
	header    string
	wire      []any

	folded             []*job // this job and the identical ones that ride on it
	withSource, asking bool
	redirects          int

	stage      atomic.Int32
	answeredAt algorithms.Micros
	err        error
	mayHaveRun bool // despite err
	done       chan struct{}
}

const (
	queued = iota
	sent
	withdrawn
)

var jobPool = sync.Pool{New: func() any { return &job{done: make(chan struct{}, 1)} }}

func newJob(ctx context.Context, tag descriptor.Tag) *job {
	j := jobPool.Get().(*job)
	j.ctx, j.tag = ctx, tag
	return j
}

func (j *job) recycle() {
	*j = job{
		Batch:      Batch{Charges: j.Charges[:0], Guards: j.Guards[:0]},
		chargeFrom: j.chargeFrom[:0], guardFrom: j.guardFrom[:0],
		buffer: j.buffer, wire: j.wire, arguments: j.arguments[:0], folded: j.folded[:0], done: j.done,
	}
	jobPool.Put(j)
}

// submit queues the job with its shard. It fails at once if that is down, or
// has been stuck for longer than the caller would wait.
func (r *Redis) submit(j *job, patience time.Duration) {
	shard, err := r.route(j.tag)
	if err == nil {
		err = shard.admits(patience)
	}
	if err == nil {
		r.encode(j)
		err = shard.enqueue(j)
	}
	if err != nil {
		r.finish(j, err)
	}
}

func (r *Redis) finish(j *job, err error) {
	j.err = err
	if j.adjusts {
		r.adjusted(j)
	}
	j.done <- struct{}{}
}

// deadline is the end of one call's patience.
type deadline struct {
	*time.Timer
	patience time.Duration
	passed   bool
}

var timerPool = sync.Pool{New: func() any { return time.NewTimer(time.Hour) }}

// deadlineFor leaves the caller a third of its time, up to 25 ms, to get the answer back.
func (r *Redis) deadlineFor(ctx context.Context) deadline {
	d := deadline{Timer: timerPool.Get().(*time.Timer), patience: r.options.Timeout}
	if at, ok := ctx.Deadline(); ok {
		left := time.Until(at)
		d.patience = min(d.patience, left-min(left/3, 25*time.Millisecond))
	}
	d.Reset(d.patience)
	return d
}

func (d *deadline) release() {
	d.Stop()
	timerPool.Put(d.Timer)
}

// await reports whether the job finished in time.
func (d *deadline) await(j *job) bool {
	if !d.passed {
		select {
		case <-j.done:
			return true
		case <-d.C:
			d.passed = true
		}
	}
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}
