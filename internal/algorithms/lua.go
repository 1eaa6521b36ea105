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

// Lua is the source of the algorithm's twin. twin.d.lua describes its functions.
func (k Kind) Lua() string {
	return [KindCount]string{
		fixedWindowLua, slidingWindowLua, slidingLogLua, tokenBucketLua, decayingWindowLua, adaptiveWindowLua,
	}[k]
}
