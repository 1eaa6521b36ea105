package importfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// exportVersion is the only format of an export so far.
const exportVersion = 1

var errTooLong = fmt.Errorf("a record may be at most %d MiB long", maxRecordSize>>20)

// readJSONLines reads an object on each line, and can go on after a line that is not JSON.
func (r *Reader) readJSONLines(yield func(Line) bool) error {
	for number := 1; ; number++ {
		text, err := r.input.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("line %d: %w; write one on each line, or an array of them", number, errTooLong)
		}
		isLast := errors.Is(err, io.EOF)
		if err != nil && !isLast {
			return err
		}
		if len(bytes.TrimSpace(text)) > 0 {
			if goesOn, err := r.yieldObject(number, text, yield); !goesOn {
				return err
			}
		}
		if isLast {
			return nil
		}
	}
}

// readJSONValues reads objects that may span lines: those of an array, or one after another as jq prints them.
func (r *Reader) readJSONValues(isArray bool, yield func(Line) bool) error {
	lines := &lineCounter{from: r.input}
	decoder := json.NewDecoder(lines)
	failure := func(err error) error {
		return fmt.Errorf("after line %d: %w", lines.at(decoder.InputOffset()), syntaxProblem(err))
	}
	if isArray {
		if _, err := decoder.Token(); err != nil {
			return failure(err)
		}
	}
	for decoder.More() {
		var text json.RawMessage
		if err := decoder.Decode(&text); err != nil {
			return failure(err)
		}
		number := lines.at(decoder.InputOffset() - int64(len(text)))
		if goesOn, err := r.yieldObject(number, text, yield); !goesOn {
			return err
		}
	}
	if isArray {
		if _, err := decoder.Token(); err != nil {
			return failure(err)
		}
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return failure(cmp.Or(err, errors.New("there is more text after the array; join the arrays into one")))
	}
	return nil
}

func syntaxProblem(err error) error {
	syntax, isSyntax := errors.AsType[*json.SyntaxError](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), isSyntax && strings.HasPrefix(syntax.Error(), "unexpected end"):
		return errors.New("the JSON is cut short")
	case isSyntax:
		return fmt.Errorf("this is not valid JSON: %w", err)
	}
	return err
}

// yieldObject takes an export's header for itself.
func (r *Reader) yieldObject(number int, text []byte, yield func(Line) bool) (goesOn bool, err error) {
	object, err := parseObject(text)
	if err != nil {
		return yield(Line{Number: number, Problem: err}), nil //nolint:nilerr // It is this line's problem, and reading goes on.
	}
	if version := object.Get("ratelimitd_export"); version.Exists() {
		if version.Int() != exportVersion {
			return false, fmt.Errorf("it is an export of format %d, which needs a later ratelimitd", version.Int())
		}
		r.isExport = true
		return true, nil
	}
	record, err := r.recordOf(number, object)
	if isFileError(err) {
		return false, err
	}
	return yield(Line{Number: number, Record: record, Problem: err}), nil
}

func parseObject(text []byte) (gjson.Result, error) {
	switch {
	case len(text) > maxRecordSize:
		return gjson.Result{}, errTooLong
	case !utf8.Valid(text):
		return gjson.Result{}, errEncoding
	case !json.Valid(text):
		// Only the decoder says what is wrong.
		return gjson.Result{}, syntaxProblem(json.Unmarshal(text, new(json.RawMessage)))
	}
	object := gjson.ParseBytes(text)
	if !object.IsObject() {
		return gjson.Result{}, errors.New(`a record is an object, such as {"domain":"saas","account":"acme","plan":"pro"}`)
	}
	return object, nil
}

// lineCounter tells the line of an offset in what it has passed on. The offsets asked for must not decrease.
type lineCounter struct {
	from io.Reader
	// ahead is what was passed on after offset.
	ahead    bytes.Buffer
	offset   int64
	lineEnds int
}

func (l *lineCounter) Read(buffer []byte) (int, error) {
	read, err := l.from.Read(buffer)
	l.ahead.Write(buffer[:read])
	return read, err
}

func (l *lineCounter) at(offset int64) int {
	l.lineEnds += bytes.Count(l.ahead.Next(int(offset-l.offset)), []byte("\n"))
	l.offset = offset
	return l.lineEnds + 1
}
