package accesslog

import (
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"iter"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineLength is where a line is cut.
const maxLineLength = 1 << 20

const gzipMagic = "\x1f\x8b"

func decompressed(log io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(log)
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) == gzipMagic {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

// savedLines yields the lines as they are in the file, with their numbers.
func (r *Reader) savedLines() iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		plain, err := decompressed(r.log)
		if err != nil {
			r.err = err
			return
		}
		reader := bufio.NewReaderSize(transform.NewReader(plain, unicode.BOMOverride(transform.Nop)), maxLineLength)
		for number := 1; ; number++ {
			read, err := reader.ReadSlice('\n')
			line := strings.TrimRight(string(read), "\r\n")
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = reader.ReadSlice('\n')
			}
			if err != nil && !errors.Is(err, io.EOF) {
				r.err = err
			}
			if !yield(number, line) || err != nil {
				return
			}
		}
	}
}
