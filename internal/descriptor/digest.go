package descriptor

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
)

// Digest is the first half of a SHA-256 sum. Stored keys are made of digests,
// so a change in how any is computed loses users' counters and plans.
type Digest [16]byte

// Sum digests the parts, each behind its length so that no two lists collide.
func Sum(parts ...string) Digest {
	buffer := make([]byte, 0, 256)
	for _, part := range parts {
		if len(part) > pieceSize {
			return sumInPieces(parts)
		}
		buffer = appendPart(buffer, part)
	}
	return sum(buffer)
}

const pieceSize = 4096

// sumInPieces is Sum for parts too long to copy: a caller can send a value of many megabytes.
func sumInPieces(parts []string) Digest {
	hash := sha256.New()
	piece := make([]byte, pieceSize)
	for _, part := range parts {
		hash.Write(binary.AppendUvarint(piece[:0], uint64(len(part))))
		for part != "" {
			size := copy(piece, part)
			hash.Write(piece[:size])
			part = part[size:]
		}
	}
	return Digest(hash.Sum(nil)[:len(Digest{})])
}

func appendPart(buffer []byte, part string) []byte {
	return append(binary.AppendUvarint(buffer, uint64(len(part))), part...)
}

func sum(data []byte) Digest {
	full := sha256.Sum256(data)
	return Digest(full[:len(Digest{})])
}

// Digest stands in for the entry wherever it is stored.
func (e Entry) Digest() Digest { return Sum(e.Key, e.Value) }

// With derives the digest of something that belongs to d, such as one of its counters.
func (d Digest) With(other Digest) Digest {
	for i := range d {
		d[i] ^= other[i]
	}
	return d
}

// Tag picks a Redis Cluster slot. It is 18 bits wide: three characters in a key.
type Tag uint32

// Tag shortens the digest to a tag.
func (d Digest) Tag() Tag { return Tag(binary.BigEndian.Uint32(d[:]) >> 14) }

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// MarshalText writes the digest in hexadecimal.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (d *Digest) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(string(text))
	if err != nil || len(raw) != len(d) {
		return fmt.Errorf("a digest is %d hexadecimal digits", 2*len(d))
	}
	*d = Digest(raw)
	return nil
}

// Address says where a descriptor's state lives.
type Address struct {
	ID  Digest
	Tag Tag
}

// Locate addresses a descriptor. Its tag comes from its shardBy entry if it has one.
func (d Descriptor) Locate(domain, shardBy string) Address {
	digests, shard := make([]Digest, 0, 8), -1
	for i, entry := range d {
		digests = append(digests, entry.Digest())
		if shard < 0 && entry.Key == shardBy {
			shard = i
		}
	}
	return locate(domain, digests, shard)
}

func locate(domain string, entries []Digest, shard int) Address {
	buffer := appendPart(make([]byte, 0, 256), domain)
	for _, entry := range entries {
		buffer = append(buffer, entry[:]...)
	}
	id := sum(buffer)
	switch {
	case len(entries) == 1: // one place, whatever shard_by says
		return Address{id, entries[0].Tag()}
	case shard >= 0:
		return Address{id, entries[shard].Tag()}
	}
	return Address{id, id.Tag()}
}
