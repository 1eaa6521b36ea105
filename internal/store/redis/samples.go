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
		spend.ops[0] = opShape{kind: store.Spend, algorithm: algorithm, ifOver: store.Stop}
		samples[fmt.Sprint("shaped_spend_", int(algorithm))] = shapedSource(spend)
	}
	samples["shaped_longest"] = shapedSource(shape{count: maxShapedOps, hasAlternatives: true, ops: [maxShapedOps]opShape{
		{kind: store.Spend, algorithm: algorithms.AdaptiveWindow, ifOver: store.Stop},
		{kind: store.Spend, algorithm: algorithms.FixedWindow, ifOver: store.Overdraw, isUneven: true},
		{kind: store.Spend, algorithm: algorithms.SlidingWindow, ifOver: store.Skip},
		{kind: store.Report, algorithm: algorithms.SlidingLog, ifOver: store.Overdraw},
		{kind: store.Peek, algorithm: algorithms.TokenBucket, ifOver: store.Stop},
		{kind: store.Peek, algorithm: algorithms.DecayingWindow, ifOver: store.Overdraw},
	}})
	return samples
}
