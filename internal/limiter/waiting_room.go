package limiter

import (
	"sync"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// waitingRoom shares a fixed number of places among clients. A client gets another only while it
// has fewer than are free. So one takes at most half, the next half of the rest, and a newcomer still finds room.
type waitingRoom struct {
	mutex sync.Mutex
	free  int
	taken map[descriptor.Digest]int
}

func newWaitingRoom(places int) *waitingRoom {
	return &waitingRoom{free: places, taken: map[descriptor.Digest]int{}}
}

// enter reports whether the client got a place, which it must then leave.
func (w *waitingRoom) enter(client descriptor.Digest) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.taken[client] >= w.free {
		return false
	}
	w.taken[client]++
	w.free--
	return true
}

func (w *waitingRoom) leave(client descriptor.Digest) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.free++
	w.taken[client]--
	if w.taken[client] == 0 {
		delete(w.taken, client)
	}
}
