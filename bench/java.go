package main

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

//go:embed java/Load.java
var javaLoad []byte

// javaClient publishes with Pulsar's own Java client, which is among the broker's jars.
type javaClient struct {
	options *peers.Options
	dir     string
	warmUp  time.Duration
}

// produce runs a job in a JVM of its own, which first warms up on another topic.
func (c *javaClient) produce(ctx context.Context, serviceURL string, j job) (result perf.Result, err error) {
	source := filepath.Join(c.dir, "Load.java")
	if err := os.WriteFile(source, javaLoad, 0o644); err != nil {
		return result, err
	}
	command, err := c.options.PulsarClass(ctx, c.dir, source, serviceURL, j.topic,
		fmt.Sprint(j.size), fmt.Sprint(j.batch), fmt.Sprint(j.Window), fmt.Sprint(j.count), fmt.Sprint(int64(c.warmUp)), fmt.Sprint(int64(j.duration)))
	if err != nil {
		return result, err
	}
	var complaints bytes.Buffer
	command.Dir, command.Stderr = c.dir, &complaints
	output, err := command.StdoutPipe()
	if err != nil {
		return result, err
	}
	if err := command.Start(); err != nil {
		return result, err
	}
	defer context.AfterFunc(ctx, func() { _ = command.Process.Kill() })()
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		var elapsed time.Duration
		if lines.Text() == "begin" {
			j.begin()
		} else if _, err := fmt.Sscanf(lines.Text(), "acked %d in %d", &result.Messages, &elapsed); err == nil {
			j.end()
			result.Bytes = result.Messages * int64(j.size)
			result.SetElapsed(elapsed)
		}
	}
	if err := errors.Join(lines.Err(), command.Wait()); err != nil {
		return result, fmt.Errorf("the Java client: %w\n%.2000s", err, complaints.String())
	}
	return result, nil
}
