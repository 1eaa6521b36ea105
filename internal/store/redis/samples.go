package redis

import (
	"fmt"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// SampleScripts returns scripts by name, with their annotations, for the Lua checkers to read.
// Together they take every branch of the template, and hold every algorithm's twin.
func SampleScripts() map[string]string {
	samples := map[string]string{"general": generalSource()}
	for algorithm := range algorithms.KindCount {
		spend := shape{count: 1}
		spend.ops[0] = opShape{store.Spend, algorithm, store.Stop}
		samples[fmt.Sprint("shaped_spend_", int(algorithm))] = shapedSource(spend)
	}
	samples["shaped_longest"] = shapedSource(shape{count: maxShapedOps, hasAlternatives: true, ops: [maxShapedOps]opShape{
		{store.Spend, algorithms.AdaptiveWindow, store.Stop},
		{store.Spend, algorithms.FixedWindow, store.Overdraw},
		{store.Spend, algorithms.SlidingWindow, store.Skip},
		{store.Report, algorithms.SlidingLog, store.Overdraw},
		{store.Peek, algorithms.TokenBucket, store.Stop},
		{store.Peek, algorithms.DecayingWindow, store.Overdraw},
	}})
	return samples
}
