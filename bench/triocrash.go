package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

const (
	// crashEvery is the pace of the load under which a node is killed.
	crashEvery = 10 * time.Millisecond
	// crashSteady is how many acks come before the kill, and again after it.
	crashSteady = 200
	crashSize   = 1 << 10
	// crashAsk bounds a question that a cluster without a leader may never answer.
	crashAsk = 500 * time.Millisecond
)

// crashResult is what a client saw when the node that led its topic was killed.
type crashResult struct {
	// Seconds is from the kill to the first ack of a message sent after it.
	Seconds float64 `json:"seconds"`
	// LeaderSeconds is until the cluster names another leader, which leaves out the client's back-off.
	LeaderSeconds float64 `json:"leader_seconds"`
	// Acked messages were all read back, and Repeated counts further copies of any.
	Acked    int `json:"acked"`
	Repeated int `json:"repeated"`
	// Failed sends were reported to the application as such.
	Failed int `json:"failed"`
}

// officialClient is a system's own client, at its defaults, on one topic.
type officialClient interface {
	// send calls done when the message is acked, or given up.
	send(ctx context.Context, payload []byte, done func(error))
	// leader names the node that takes the topic's messages.
	leader(ctx context.Context) (string, error)
	// read passes on the topic's messages from the first, while more are wanted.
	read(ctx context.Context, more func(payload []byte) bool) error
	close()
}

// crashLedger follows numbered messages from their send to their ack.
type crashLedger struct {
	mu     sync.Mutex
	sent   int
	acked  map[int]bool
	failed int
	// firstAfter is the first message sent after the kill, or 0 before that.
	firstAfter, ackedAfter int
	resumed                time.Time
}

func (l *crashLedger) send(ctx context.Context, client officialClient) {
	l.mu.Lock()
	n := l.sent
	l.sent++
	l.mu.Unlock()
	client.send(ctx, fmt.Appendf(nil, "%0*d", crashSize, n), func(err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil {
			l.failed++
			return
		}
		l.acked[n] = true
		if l.firstAfter > 0 && n >= l.firstAfter {
			if l.ackedAfter++; l.ackedAfter == 1 {
				l.resumed = time.Now()
			}
		}
	})
}

// await waits until a count of acks shows a steady load.
func (l *crashLedger) await(ctx context.Context, acks func() int) error {
	return peers.Retry(ctx, func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if acks() < crashSteady {
			return fmt.Errorf("%d acks came, and %d of %d sends failed", acks(), l.failed, l.sent)
		}
		return nil
	})
}

// crash kills the node that leads a topic under a paced load, times the pause,
// and checks that every acked message is still there.
func crash(ctx context.Context, client officialClient, kill func(node string) error) (*crashResult, error) {
	l := &crashLedger{acked: map[int]bool{}}
	loading, stop := context.WithCancel(ctx)
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for tick := time.Tick(crashEvery); loading.Err() == nil; <-tick {
			l.send(ctx, client)
		}
	})
	if err := l.await(ctx, func() int { return len(l.acked) }); err != nil {
		return nil, fmt.Errorf("before the kill: %w", err)
	}
	leader, err := client.leader(ctx)
	if err != nil {
		return nil, fmt.Errorf("finding the topic's leader: %w", err)
	}
	killed := time.Now()
	if err := kill(leader); err != nil {
		return nil, err
	}
	l.mu.Lock()
	l.firstAfter = l.sent
	l.mu.Unlock()
	if err := awaitSuccessor(ctx, client, leader); err != nil {
		return nil, fmt.Errorf("finding the topic's next leader: %w", err)
	}
	succeeded := time.Since(killed)
	if err := l.await(ctx, func() int { return l.ackedAfter }); err != nil {
		return nil, fmt.Errorf("after the kill: %w", err)
	}
	stop()
	load.Wait()

	l.mu.Lock()
	result := &crashResult{Seconds: l.resumed.Sub(killed).Seconds(), LeaderSeconds: succeeded.Seconds(), Acked: len(l.acked), Failed: l.failed}
	acked := maps.Clone(l.acked)
	l.mu.Unlock()
	result.Repeated, err = findAcked(ctx, client, acked, l.sent)
	return result, err
}

// awaitSuccessor asks who leads the topic until it is not the dead node.
func awaitSuccessor(ctx context.Context, client officialClient, dead string) error {
	return peers.Retry(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, crashAsk)
		defer cancel()
		leader, err := client.leader(ctx)
		if err == nil && (leader == dead || leader == "") {
			return fmt.Errorf("it is %q", leader)
		}
		return err
	})
}

// findAcked reads until it has seen every acked message, and counts repeats.
func findAcked(ctx context.Context, client officialClient, acked map[int]bool, sent int) (repeated int, _ error) {
	missing, seen := len(acked), make([]bool, sent)
	var invented error
	err := client.read(ctx, func(payload []byte) bool {
		n, err := strconv.Atoi(string(payload))
		switch {
		case err != nil || len(payload) != crashSize || n < 0 || n >= sent:
			invented = fmt.Errorf("the topic holds a message that was never sent: %.40q", bytes.TrimLeft(payload, "0"))
			return false
		case seen[n]:
			repeated++
		case acked[n]:
			missing--
		}
		seen[n] = true
		return missing > 0
	})
	if invented == nil && missing > 0 {
		return repeated, errors.Join(fmt.Errorf("%d of %d acked messages were not read back", missing, len(acked)), err)
	}
	return repeated, invented
}
