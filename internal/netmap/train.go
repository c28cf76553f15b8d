package netmap

import (
	"context"
	"time"

	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A train is two messages sent back to back. The first has the sender's TCP window and
// pace, as uvarints, and the second is trainBytes of padding. A narrow path draws them
// apart, whatever its round trip and queues.
const (
	trainService = "train/1"
	// trainBytes fits in the window of a TCP connection that has been idle.
	trainBytes = 12 << 10
	// minGap is the shortest time between the two that is not noise. So trains see
	// no limit above 4 MB/s.
	minGap       = 3 * time.Millisecond
	trainTimeout = 5 * time.Second

	// A path gets a train every trainEvery, and further ones to confirm a change. The
	// budget is one for each trainCost, of which trainsToChange can be saved up.
	trainEvery = 5 * time.Second
	trainCost  = 4 * time.Second
)

var padding [trainBytes]byte

func sendTrain(stream *transport.Stream) {
	tcp, _ := stream.Session().TCP() // A window of 0 has the train ignored.
	// Queued only once the first has been taken, the second cannot share its write.
	err := stream.Queue(func() { stream.Close(stream.Queue(nil, padding[:])) }, varint.Append(nil, tcp.Window, tcp.Pace))
	if err != nil {
		stream.Close(err)
	}
}

// timeTrain has a node send a train, and returns the bytes a second at which it came.
// It reports false if something other than the path may have set that.
func (m *Map) timeTrain(ctx context.Context, from *Node) (rate float64, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, trainTimeout)
	defer cancel()
	stream, err := m.Open(ctx, from, trainService, transport.Control, false)
	if err != nil {
		return 0, false
	}
	defer stream.Close(context.Canceled)
	first, err := stream.Recv(ctx)
	if err != nil {
		return 0, false
	}
	began, held := time.Now(), m.options.Pulse.Held()
	d := varint.Decoder{Rest: first.Data}
	sender := transport.TCP{Window: d.Number(), Pace: d.Number()}
	first.Release()
	second, err := stream.Recv(ctx)
	gap := time.Since(began)
	second.Release()
	if err != nil || d.Err != nil || held+m.options.Pulse.Held() > 0 {
		return 0, false
	}
	return trainRate(gap, sender)
}

func trainRate(gap time.Duration, sender transport.TCP) (rate float64, ok bool) {
	if gap < minGap {
		return wide, true
	}
	rate = trainBytes / gap.Seconds()
	paced := rate > float64(sender.Pace)/2 && rate < 2*float64(sender.Pace)
	return rate, sender.Window > trainBytes+1<<10 && !paced
}

// timetable keeps one path's trains within their budget.
type timetable struct {
	last time.Time
	// paid is when those so far will have been paid for.
	paid time.Time
}

// departs reports whether a train is to go now, and if so counts it.
func (t *timetable) departs(now time.Time, urgent bool) bool {
	if !urgent && now.Sub(t.last) < trainEvery || t.paid.Sub(now) > (trainsToChange-1)*trainCost {
		return false
	}
	if t.last = now; t.paid.Before(now) {
		t.paid = now
	}
	t.paid = t.paid.Add(trainCost)
	return true
}
