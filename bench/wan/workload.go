//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

const (
	randomSize = 1024
	// Log lines repeat when their file ends. minLogBytes is more than any of the
	// systems' compressors looks back, so that none gains by that.
	minLogBytes = 2 << 20
	maxLogLine  = 64 << 10
	// maxRepeat is how many messages a system may go back.
	maxRepeat = 12_000
)

// workload is a topic and the messages that go to it.
type workload struct {
	topic    string
	payload  func(n int64) []byte
	meanSize float64
}

func randomWorkload() *workload {
	payloads := perf.NewPayloads(randomSize, 1)
	return &workload{topic: randomTopic, payload: func(n int64) []byte { return payloads.At(n, 1) }, meanSize: randomSize}
}

// logWorkload makes a message of each line of a file that is not blank.
func logWorkload(path string) (*workload, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var lines [][]byte
	total := 0
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		if line = bytes.TrimRight(line, "\r\n"); len(line) > maxLogLine {
			return nil, fmt.Errorf("%s has a line of %d bytes; the limit is %d", path, len(line), maxLogLine)
		} else if len(line) > 0 {
			lines, total = append(lines, line), total+len(line)
		}
	}
	if total < minLogBytes {
		return nil, fmt.Errorf("%s has %d bytes of lines; under %d, compression would gain by their repeats", path, total, minLogBytes)
	}
	payload := func(n int64) []byte { return lines[n%int64(len(lines))] }
	return &workload{topic: logTopic, payload: payload, meanSize: float64(total) / float64(len(lines))}, nil
}

// checker accepts a workload's messages in order, with none missing.
type checker struct {
	*workload
	// mayRepeat allows for a system that goes back and sends messages again.
	mayRepeat bool
	// next holds, in rising order, the numbers that the next message may have.
	// Equal payloads can leave that open for a while after a repeat.
	next []int64
	// reached is the highest that next has been.
	reached int64
}

func newChecker(w *workload, mayRepeat bool) *checker {
	return &checker{workload: w, mayRepeat: mayRepeat, next: []int64{0}}
}

func (c *checker) check(payload []byte) error {
	differs := func(n int64) bool { return !bytes.Equal(payload, c.payload(n)) }
	if c.next = slices.DeleteFunc(c.next, differs); len(c.next) == 0 && c.mayRepeat {
		for n := max(c.reached-maxRepeat, 0); n <= c.reached; n++ {
			if !differs(n) {
				c.next = append(c.next, n)
			}
		}
	}
	if len(c.next) == 0 {
		return fmt.Errorf("message %d of topic %s is not the one that was published", c.reached, c.topic)
	}
	for i := range c.next {
		c.next[i]++
	}
	c.reached = max(c.reached, c.next[len(c.next)-1])
	return nil
}
