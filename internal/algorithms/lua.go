package algorithms

import _ "embed" // for the Lua twins

var (
	//go:embed fixed_window.lua
	fixedWindowLua string
	//go:embed sliding_window.lua
	slidingWindowLua string
	//go:embed sliding_log.lua
	slidingLogLua string
	//go:embed token_bucket.lua
	tokenBucketLua string
	//go:embed decaying_window.lua
	decayingWindowLua string
	//go:embed adaptive_window.lua
	adaptiveWindowLua string
)

// Lua is the algorithm's twin: two local functions that take and return plain
// values, because a table for each counter would cost Redis more than the sums.
//
//	advance(count, previous, log, at, now, limit, span, earlier, start, finish, low, high)
//	  -> used, count, previous, log, and the capacity if it adapts
//	add(count, previous, log, amount, when, now, limit, span, start, finish, denied)
//	  -> expiry, count, previous, log
func (k Kind) Lua() string {
	return [KindCount]string{
		fixedWindowLua, slidingWindowLua, slidingLogLua, tokenBucketLua, decayingWindowLua, adaptiveWindowLua,
	}[k]
}
