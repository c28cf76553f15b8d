package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

const (
	memoryTarget  = 4  // GB
	restartTarget = 10 // seconds
	// publishEvery is how often each active topic gets a message.
	publishEvery = 10 * time.Second
)

// node is one life of the standalone server.
type node struct {
	*run
	*peers.Server
	*client
	dir, adminURL string
	began         time.Time
}

func (r *run) measureNode(ctx context.Context) error {
	dir := cmp.Or(r.keep, filepath.Join(r.dir, "node"))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := r.live(ctx, dir, (*node).fillAndHold); err != nil {
		return err
	}
	return r.live(ctx, dir, (*node).recover)
}

// live starts the server, and sends it SIGKILL when the work is done.
func (r *run) live(ctx context.Context, dir string, work func(*node) error) error {
	standalone, err := peers.LonghaulStandalone(r.binary)
	if err != nil {
		return err
	}
	n := &node{run: r, dir: dir, adminURL: "http://" + peers.Loopback(standalone.AdminPort), began: time.Now()}
	if n.Server, ctx, err = peers.Start(ctx, standalone.Command, dir); err != nil {
		return err
	}
	n.client = &client{ctx: ctx, seeds: []string{peers.Loopback(standalone.Port)}}
	return n.Stop(work(n))
}

// watch does some work, and notes the most memory that the server had meanwhile.
func (n *node) watch(name string, work func() error) (seconds, cpuSeconds float64, err error) {
	began := time.Now()
	cpuSeconds, peak, err := n.Meter(work)
	if err != nil {
		return 0, 0, fmt.Errorf("%s: %w", name, err)
	}
	n.note(figure{name + ", peak memory", float64(peak) / 1e9, "GB", memoryTarget})
	return time.Since(began).Seconds(), cpuSeconds, nil
}

func (n *node) fillAndHold() error {
	if err := n.fill(); err != nil {
		return err
	}
	producers, err := n.activate(n.active, n.lookup, func() {})
	if err != nil {
		return err
	}
	if err := n.keepPublishing(producers); err != nil {
		return err
	}
	if err := n.load("idle", func() error { return n.sleep(n.hold) }); err != nil {
		return err
	}
	// The crash finds every active topic with a recent message.
	return n.each(0, n.active, func(topic int) error { return producers[topic].publish(topic) })
}

// fill gives a message to each topic that the directory does not have yet.
func (n *node) fill() error {
	record := filepath.Join(n.dir, "filled")
	text, err := os.ReadFile(record)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = []byte("0"), nil
	}
	filled, malformed := strconv.Atoi(string(text))
	if err = cmp.Or(err, malformed); err != nil || filled == n.topics {
		return err
	} else if filled > n.topics {
		return fmt.Errorf("%s has %d topics, which is more than --topics", n.dir, filled)
	}
	seconds, cpu, err := n.watch("fill", func() error {
		return n.each(filled, n.topics, func(topic int) error {
			p, err := n.start(topic, n.lookup)
			if err != nil {
				return err
			}
			return p.leave()
		})
	})
	if err != nil {
		return err
	}
	n.note(figure{Name: "fill", Value: seconds, Unit: "s"})
	n.note(figure{Name: "fill, CPU for each topic", Value: cpu * 1e6 / float64(n.topics-filled), Unit: "µs"})
	return os.WriteFile(record, []byte(strconv.Itoa(n.topics)), 0o644)
}

func (n *node) load(name string, work func() error) error {
	seconds, cpu, err := n.watch(name, work)
	if err == nil {
		n.note(figure{Name: name + ", CPU", Value: cpu / seconds, Unit: "cores"})
	}
	return err
}

func (n *node) keepPublishing(producers []producer) error {
	return n.load("active", func() error {
		period := min(publishEvery, n.hold)
		for range n.hold / period {
			began := time.Now()
			if err := n.each(0, n.active, func(topic int) error {
				time.Sleep(time.Until(began.Add(period * time.Duration(topic) / time.Duration(n.active))))
				return producers[topic].publish(topic)
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (n *node) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-n.ctx.Done():
		return n.ctx.Err()
	}
}

func (n *node) recover() error {
	_, cpu, err := n.watch("restart", func() error {
		_, err := n.activate(n.active, n.lookup, sync.OnceFunc(func() {
			n.note(figure{"restart to the first ack", time.Since(n.began).Seconds(), "s", restartTarget})
			if cpu, err := n.CPU(); err == nil { // Otherwise the server is gone, which fails the work.
				n.note(figure{Name: "restart to the first ack, CPU", Value: cpu.Seconds(), Unit: "s"})
			}
		}))
		return err
	})
	if err != nil {
		return err
	}
	n.note(figure{Name: "restart to an ack on every active topic", Value: time.Since(n.began).Seconds(), Unit: "s"})
	n.note(figure{Name: "restart to an ack on every active topic, CPU", Value: cpu, Unit: "s"})
	_, _, err = n.watch("reading and listing", n.inspect)
	return err
}

func (n *node) inspect() error {
	if err := n.sample(n.topics); err != nil {
		return err
	}
	if _, err := n.timeGet("metrics scrape", "/metrics"); err != nil {
		return err
	}
	answer, err := n.timeGet("topic list", "/admin/v2/persistent/public/default")
	if err != nil {
		return err
	}
	var listed []string
	if err := json.Unmarshal(answer, &listed); err != nil || len(listed) == n.topics {
		return err
	}
	return fmt.Errorf("the node lists %d topics of %d", len(listed), n.topics)
}

func (n *node) timeGet(name, path string) ([]byte, error) {
	began := time.Now()
	answer, err := peers.Ask(n.ctx, http.MethodGet, n.adminURL+path, "")
	if err == nil {
		n.note(figure{Name: name, Value: time.Since(began).Seconds(), Unit: "s"})
	}
	return answer, err
}
