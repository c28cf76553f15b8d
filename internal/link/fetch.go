package link

// A stream gives what its sender has. Fetching is for the rare entries that only
// another cluster has: those that a relay freed or never got before it became part of a
// path, and those that a restored cluster has lost.

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/feed"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	opRead = "link.read"
	// readBytes is how much of the log one step of an answer reads.
	readBytes = 1 << 20
)

type readQuestion struct {
	Origin topic.Origin `json:"origin"`
	From   uint64       `json:"from"`
}

// fetch brings a topic's copy of an origin at least up to a mark, with the entries
// that a cluster has, and with gaps for those that it has not.
func (m *Manager) fetch(ctx context.Context, t *topic.Topic, cluster string, origin topic.Origin, need topic.Mark) error {
	in := m.newIntake(t, cluster)
	for {
		have := t.Counts()[origin]
		if have >= need.Next {
			return nil
		}
		message, err := ask[[]byte](ctx, m, question{To: cluster, Subject: OfTopic(t.Name()), Op: opRead, Bulk: true}, readQuestion{origin, have})
		if err != nil {
			return err
		}
		runs, err := feed.Decode(message)
		if err != nil {
			return err
		} else if len(runs) == 0 {
			runs = []topic.Run{{Origin: origin, From: need, Skipped: topic.GapFreed}}
		}
		for _, run := range runs {
			if run.Origin != origin || run.Next() <= have {
				return fmt.Errorf("%w: it sent other entries than were asked for", errProtocol)
			}
			// Beyond the mark, the stream's sender may have what this cluster lacks.
			enough := run.Skipped != "" && run.From.Next >= need.Next
			if enough {
				run.From = need
			}
			if err := await(ctx, func(done func(error)) error { return in.store(ctx, run, done) }); err != nil || enough {
				return err
			}
		}
	}
}

// answerRead answers with a message of package feed. It has no runs if the topic
// counts no more entries of the origin than the asker.
func (m *Manager) answerRead(ctx context.Context, from string, subject Subject, q readQuestion) ([]byte, error) {
	routes := m.routes(subject)
	route, routed := routes.Route(q.Origin.Cluster, from)
	if !routed && from != q.Origin.Cluster {
		return nil, fmt.Errorf("%w: from %.80q to %s", errNotRouted, q.Origin.Cluster, from)
	}
	t, err := m.o.Broker.Open(ctx, subject.Topic, false)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		return feed.Encode(nil), nil
	} else if err != nil {
		return nil, err
	}
	h, err := t.Holdings(ctx)
	if err != nil {
		return nil, err
	} else if h.Marks[q.Origin].Next <= q.From {
		return feed.Encode(nil), nil
	}
	o, _, err := locate(ctx, t, h, q.Origin, q.From, route.Start, 0)
	if err != nil {
		return nil, err
	}
	only := &plan{legs: map[string]leg{q.Origin.Cluster: {start: route.Start}}}
	c := newCursor(only, t.Origin(), 0)
	c.begin([]outset{o}, h.End)
	for {
		scanned, err := t.Scan(ctx, c.read, readBytes, only.wants)
		if err != nil {
			return nil, err
		}
		var runs []topic.Run
		taken, _ := c.take(c.read, scanned, nil)
		for _, run := range taken {
			if run.Origin == q.Origin {
				withhold(&run, routes.Beyond(q.Origin.Cluster, from))
				runs = append(runs, run)
			}
		}
		if len(runs) > 0 {
			return feed.Encode(runs), nil
		} else if !scanned.More {
			return nil, fmt.Errorf("an open transaction in cluster %s holds the entries back", m.cluster)
		}
	}
}
