//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

const (
	randomSize = 1024
	// Log lines repeat when their file ends. minLogBytes is more than any of the
	// systems' compressors looks back, so that none gains by that.
	minLogBytes = 2 << 20
	maxLogLine  = 64 << 10
)

// workload is a topic and the messages that go to it.
type workload struct {
	topic    string
	payload  func(n int64) []byte
	meanSize float64
	// shrinks is above the factor by which compression may shrink the messages.
	shrinks float64
}

func randomWorkload() *workload {
	payloads := perf.NewPayloads(randomSize, 1)
	return &workload{topic: randomTopic, payload: func(n int64) []byte { return payloads.At(n, 1) }, meanSize: randomSize, shrinks: 1}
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
	return &workload{topic: logTopic, payload: payload, meanSize: float64(total) / float64(len(lines)), shrinks: 8}, nil
}

// checker returns a function that accepts the workload's messages in order.
func (w *workload) checker() func([]byte) error {
	var next int64
	return func(payload []byte) error {
		if !bytes.Equal(payload, w.payload(next)) {
			return fmt.Errorf("message %d of topic %s is not the one that was published", next, w.topic)
		}
		next++
		return nil
	}
}
