package limiter

import (
	"slices"
	"strconv"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
)

// requestIDLife is how long a request id is remembered.
const requestIDLife = 600 * algorithms.Second

// requestReceipt ties the id to the request, so that reusing one cannot get other work for free.
func requestReceipt(call *Call, v *Verdict) descriptor.Digest {
	parts := []string{"request", call.RequestID, strconv.Itoa(int(call.Intent)), strconv.FormatUint(call.Cost, 10), strconv.FormatBool(call.Items[0].Refund)}
	for i := range v.Statuses {
		parts = append(parts, string(v.Statuses[i].Address.ID[:]))
	}
	return descriptor.Sum(parts...)
}

// addReceipts gives each slot of the batch a receipt of its own, so that a
// retry completes exactly the slots that the first try did not.
func addReceipts(b *store.Batch, id descriptor.Digest, life algorithms.Micros) {
	for i, charges := 0, len(b.Charges); i < charges; i++ {
		tag, onFailure := b.Charges[i].Tag, b.Charges[i].OnFailure
		if !slices.ContainsFunc(b.Charges[charges:], func(c store.Charge) bool { return c.Tag == tag }) {
			receipt := store.NewReceipt(id.With(descriptor.Sum(strconv.Itoa(int(tag)))), tag, life)
			receipt.OnFailure = onFailure
			b.Charges = append(b.Charges, receipt)
		}
	}
}
