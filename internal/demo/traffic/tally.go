package traffic

import (
	"context"
	"slices"
	"sync"
	"time"
)

// kept is how many of the latest arrivals the latency figures are taken from.
const kept = 100

// maxWaiting is the longest backlog that the traffic builds: over a day's worth.
const maxWaiting = 1 << 21

// Arrival is one message that reached the consumer.
type Arrival struct {
	Text    string
	Latency time.Duration // from the call that published it
}

// Report is the state of the traffic at one moment.
type Report struct {
	Published, Arrived uint64
	Skipped            uint64        // messages that a later one arrived ahead of
	Repeated           uint64        // messages that arrived again, or behind a later one
	Lag                time.Duration // age of the oldest published message that has not arrived
	Median             time.Duration // latency of Latest
	Receipt            time.Duration // median wait for the latest receipts
	Latest             []Arrival     // oldest first
	Err                error         // why the traffic stopped, if it did
}

// Waiting is how many published messages are still to arrive.
func (r Report) Waiting() uint64 { return r.Published - r.Arrived - r.Skipped }

// tally counts messages, which are numbered from 1.
type tally struct {
	mu      sync.Mutex
	counts  Report
	highest uint64 // of those that arrived
	// waiting holds the send times of the messages after highest.
	waiting []time.Duration
	// receipts holds how long the latest ones took.
	receipts []time.Duration
}

// backlogged says that the producer should pause, to keep waiting bounded.
func (t *tally) backlogged() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.waiting) >= maxWaiting
}

// pause waits for the producer's next turn. It is false if the context has ended.
func (t *tally) pause(ctx context.Context, ticker *time.Ticker) bool {
	for wait := true; wait; wait = t.backlogged() {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (t *tally) publish(number uint64, sent time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.Published = max(t.counts.Published, number)
	if number > t.highest {
		t.waiting = append(t.waiting, sent)
	}
}

func (t *tally) receipt(took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.receipts = append(t.receipts[max(0, len(t.receipts)+1-kept):], took)
}

func (t *tally) arrive(number uint64, arrival Arrival) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if number <= t.highest {
		t.counts.Repeated++
		return
	}
	t.waiting = t.waiting[min(number-t.highest, uint64(len(t.waiting))):]
	t.counts.Skipped += number - t.highest - 1
	t.counts.Arrived++
	t.counts.Published = max(t.counts.Published, number) // It may outrun its receipt.
	t.highest = number
	t.counts.Latest = append(t.counts.Latest[max(0, len(t.counts.Latest)+1-kept):], arrival)
}

func (t *tally) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts.Err == nil {
		t.counts.Err = err
	}
}

func (t *tally) report(now time.Duration) Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.counts
	r.Latest = slices.Clone(r.Latest)
	if len(t.waiting) > 0 {
		r.Lag = now - t.waiting[0]
	}
	latencies := make([]time.Duration, len(r.Latest))
	for i, arrival := range r.Latest {
		latencies[i] = arrival.Latency
	}
	r.Median, r.Receipt = median(latencies), median(t.receipts)
	return r
}

func median(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
