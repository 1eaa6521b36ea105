package redis

import (
	"encoding/base64"
	"regexp"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/store/redis/conn"
)

// prefix begins every key. A counter's or a receipt's key is PREFIX{TAG}DIGEST,
// and a record's has recordMark before the digest.
type prefix string

const recordMark = "!"

func appendTag(key []byte, tag descriptor.Tag) []byte {
	const digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	return append(key, '{', digits[tag>>12&63], digits[tag>>6&63], digits[tag&63], '}')
}

func hashSlotOf(tag descriptor.Tag) conn.HashSlot {
	return conn.HashSlotOf(string(appendTag(make([]byte, 0, 8), tag)))
}

func (p prefix) appendCounterKey(key []byte, address descriptor.Address) []byte {
	key = appendTag(append(key, p...), address.Tag)
	return base64.RawURLEncoding.AppendEncode(key, address.ID[:])
}

func (p prefix) appendRecordKey(key []byte, address descriptor.Address) []byte {
	key = appendTag(append(key, p...), address.Tag)
	key = append(key, recordMark...)
	return base64.RawURLEncoding.AppendEncode(key, address.ID[:])
}

func (p prefix) recordKey(address descriptor.Address) string {
	return string(p.appendRecordKey(nil, address))
}

func (p prefix) namedKey(tag descriptor.Tag, name string) string {
	return string(appendTag([]byte(p), tag)) + name
}

func (p prefix) probeKey(number int) string { return p.namedKey(descriptor.Tag(number), "probe") }

var globCharacter = regexp.MustCompile(`[*?\[\]\\]`)

// recordPattern matches the key of every record.
func (p prefix) recordPattern() string {
	return globCharacter.ReplaceAllString(string(p), `\$0`) + "{???}" + recordMark + "*"
}
