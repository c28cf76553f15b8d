package migrate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// compactionPoll is how often a compaction is asked whether it is over.
const compactionPoll = 100 * time.Millisecond

// logCopy is the work on a plain topic or one partition.
type logCopy struct {
	m     *importer
	topic *topicCopy
	name  names.Topic
	// confirmed counts the entries that were added.
	confirmed atomic.Int64

	// These let a later pass skip what has not changed. copied is the source's last
	// entry before the latest copy, and acked has each subscription's last cursor.
	copied    string
	acked     map[string]cursor
	compacted bool
}

func (l *logCopy) topicName() names.Topic { return l.name }
func (l *logCopy) progress() int64        { return l.confirmed.Load() }

func (l *logCopy) update(ctx context.Context) error {
	state, err := l.m.source.ledgers(ctx, l.name)
	if missing(err) {
		return nil // It is a partition that was never used, or has just been deleted.
	} else if err != nil {
		return err
	}
	// The subscriptions come first, so that they hold the messages.
	subscriptions, err := l.createSubscriptions(ctx)
	if err != nil {
		return err
	}
	_, replicated := state.cursor(entry.ReplicatorPrefix + l.m.here)
	if replicated {
		l.m.note("Pulsar replicates to this cluster, so messages were left to it: they start where its replication did")
		clear(l.acked) // It may have brought more.
	} else if state.Last != l.copied {
		clear(l.acked)
		if err := l.copyMessages(ctx, &state); err != nil {
			return err
		}
	}
	if err := l.copyAcks(ctx, subscriptions, &state); err != nil {
		return err
	}
	if state.compacted() && !l.compacted {
		if err := l.compact(ctx); err != nil {
			return err
		}
	}
	if state.terminated() && !replicated {
		_, err = l.m.Longhaul.Terminate(ctx, l.name)
	}
	return err
}

func (l *logCopy) copyMessages(ctx context.Context, state *ledgers) error {
	from, err := l.m.sourceService(ctx, l.name)
	if err != nil {
		return err
	}
	p, err := l.openPublisher(ctx)
	if reach.Refused(err, pb.Code_TopicTerminatedError) && state.terminated() {
		return nil // That is the last step of an import.
	} else if err != nil {
		return err
	}
	defer p.close()
	after, err := p.position()
	if err != nil {
		return err
	}
	last, _ := entry.ParsePosition([]byte(state.Last))
	switch first := state.first(); {
	case after.Compare(last) > 0 && after.Compare(first) > 0 && l.confirmed.Load() == 0:
		// An earlier run cannot have got beyond what there is now.
		return finalf("it has messages from a cluster named %s up to %v, but there it ends at %v; if this is another cluster, name it with --source-cluster",
			l.m.SourceCluster, after, last)
	case after != earliest && after.Ledger < first.Ledger && after.Compare(last) < 0 && l.confirmed.Load() == 0:
		l.m.note("%s: Pulsar has freed the ledger in which the last import ended (at %v), and with it any later messages that all subscriptions had acked", l.name, after)
	}
	if state.compacted() && after.Compare(state.first()) < 0 {
		if after, err = l.forward(ctx, from, p, state, after, true); err != nil {
			return err
		}
	}
	if last.Compare(state.first()) > 0 {
		if after, err = l.forward(ctx, from, p, state, after, false); err != nil {
			return err
		}
	}
	if after.Compare(last) >= 0 || last.Entry < 0 || last.Compare(state.first()) < 0 {
		l.copied = state.Last
	} else {
		l.m.note("%s: Pulsar did not deliver its last entries; they are markers or aborted, or wait behind an open transaction for a later run", l.name)
	}
	return nil
}

// forward publishes the entries of the log after a place or, with compacted, those that
// are left only in the compacted view. It returns how far the topic has then got.
func (l *logCopy) forward(ctx context.Context, from reach.Service, p *publisher, state *ledgers, after entry.Position, compacted bool) (entry.Position, error) {
	var metadata []byte
	version := l.topic.versions(ctx)
	r := reading{topic: l.name, after: after, start: after, compacted: compacted, pause: p.write}
	if after.Compare(state.first()) < 0 {
		r.start = earliest
	}
	if last, ok := entry.ParsePosition([]byte(state.Last)); ok && compacted && state.CompactedLedger.Entries > 0 {
		r.end = &last // A view that has entries must not be passed over.
	}
	r.visit = func(at entry.Position, e *wire.Entry) (err error) {
		if compacted {
			if at.Compare(state.first()) > 0 {
				return errEnough
			} else if left, err := closeUp(e); err != nil {
				return finalf("entry %v of the compacted view: %w", at, err)
			} else if !left {
				return nil
			}
		}
		var messages int32
		if metadata, messages, err = rewrite(metadata[:0], e.Metadata, l.m.SourceCluster, at, version); err == nil {
			p.add(metadata, e.Payload, messages)
		}
		return err
	}
	r.passed = func(name string, last entry.Position) (bool, error) {
		now, err := l.m.source.ledgers(ctx, l.name)
		c, _ := now.cursor(name)
		next, ok := entry.ParsePosition([]byte(c.Next))
		return ok && next.Compare(last) > 0, err
	}
	// A reader that waits for the source must not outlive the publisher.
	readCtx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(p.conn.ctx, stop)()
	if err := r.run(readCtx, from); err != nil && p.conn.ctx.Err() == nil {
		return after, fmt.Errorf("reading from Pulsar: %w", err)
	}
	after, err := p.position()
	if err != nil {
		return after, fmt.Errorf("writing to Longhaul: %w", err)
	}
	return after, nil
}

// compact builds the compacted view here, from what was copied.
func (l *logCopy) compact(ctx context.Context) error {
	if err := l.m.Longhaul.Compact(ctx, l.name); err != nil && !client.HasStatus(err, http.StatusConflict) {
		return err
	}
	for {
		switch c, err := l.m.Longhaul.Compaction(ctx, l.name); {
		case err != nil:
			return err
		case c.Status == client.CompactionSuccess:
			l.compacted = true
			return nil
		case c.Status != client.CompactionRunning:
			return errors.New("its compaction did not finish: " + c.LastError)
		}
		if !alarm.Sleep(ctx, compactionPoll) {
			return ctx.Err()
		}
	}
}
