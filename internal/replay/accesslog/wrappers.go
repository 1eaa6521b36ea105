package accesslog

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	stampPattern    = `\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)`
	terminalPattern = `(?:\x1b\[[\d;]*[mK])*`
)

// prefix is what the commands that show a container's log put before each line, in any order.
var prefix = regexp.MustCompile(`^(?:` + strings.Join([]string{
	// kubectl logs --prefix
	`\[pod/[^\] ]+\]`,
	// docker compose logs and docker service logs, with or without colours
	terminalPattern + `[\w.@-]+ +\|` + terminalPattern,
	// --timestamps, with any of them
	terminalPattern + stampPattern,
}, "|") + `)(?: |$)` + terminalPattern)

// piece is a line of a container runtime's own file. A runtime saves a long line in several pieces.
type piece struct {
	stream, text string
	isPartial    bool
}

var runtimes = []func(saved string) (piece, bool){readCRIPiece, readDockerPiece}

var criPrefix = regexp.MustCompile(`^` + stampPattern + ` (stdout|stderr) ([FP])(?: |$)`)

// readCRIPiece reads the files of containerd and CRI-O.
func readCRIPiece(saved string) (piece, bool) {
	found := criPrefix.FindStringSubmatch(saved)
	if found == nil {
		return piece{}, false
	}
	return piece{stream: found[1], text: saved[len(found[0]):], isPartial: found[2] == "P"}, true
}

// dockerPieceLength is where Docker breaks a line.
const dockerPieceLength = 16 << 10

// readDockerPiece reads the files of Docker's json-file driver.
func readDockerPiece(saved string) (piece, bool) {
	if !strings.HasPrefix(saved, `{"log":`) {
		return piece{}, false
	}
	log := gjson.Get(saved, "log")
	isPartial := len(log.Str) >= dockerPieceLength && !strings.HasSuffix(log.Str, "\n")
	return piece{stream: gjson.Get(saved, "stream").Str, text: log.Str, isPartial: isPartial}, log.Type == gjson.String
}

// joiner holds the start of a line until its last piece comes. The pieces of the two streams may alternate.
type joiner struct {
	stdout, stderr strings.Builder
}

// unwrap returns the line as the server wrote it, or nothing if more of it is to come.
func (j *joiner) unwrap(saved string) string {
	for _, read := range runtimes {
		if found, isPiece := read(saved); isPiece {
			return strings.TrimSpace(j.join(found))
		}
	}
	for {
		saved = strings.TrimSpace(saved)
		found := prefix.FindString(saved)
		if found == "" {
			return saved
		}
		saved = saved[len(found):]
	}
}

func (j *joiner) join(next piece) string {
	line := &j.stdout
	if next.stream == "stderr" {
		line = &j.stderr
	}
	if line.Len() < maxLineLength {
		line.WriteString(next.text)
	}
	if next.isPartial {
		return ""
	}
	defer line.Reset()
	return line.String()
}
