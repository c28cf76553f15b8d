//go:build conformance && linux

package conformance

import (
	"regexp"
	"strings"
)

// maxOutput bounds what is kept of one test's output. Some log every message.
const maxOutput = 4 << 20

var routineLog = regexp.MustCompile(`(?i)level"?[=:]"?(info|debug)`)

// abridge keeps what explains a failure: the start of the output without routine
// log lines, and of a dump of goroutines only the frames in the tests themselves.
func abridge(output string) string {
	const lines, width = 60, 300
	var kept, frames []string
	dump := false
	for line := range strings.SplitSeq(output, "\n") {
		dump = dump || strings.HasPrefix(line, "goroutine ")
		line = line[:min(len(line), width)]
		switch {
		case dump && strings.Contains(line, "_test.go:"):
			frames = append(frames, line)
		case !dump && line != "" && !routineLog.MatchString(line):
			kept = append(kept, line)
		}
	}
	return strings.Join(append(kept[:min(len(kept), lines)], frames[:min(len(frames), lines/6)]...), "\n")
}

func tail(text string, size int) string { return text[max(0, len(text)-size):] }
