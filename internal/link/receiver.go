package link

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/feed"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// receiver stores what one stream of topicService brings, and confirms it.
type receiver struct {
	peer   *peer
	stream *transport.Stream
	topic  *topic.Topic
	origin topic.Origin

	// At most one confirmation waits for the transport; later ones merge.
	mu           sync.Mutex
	stored, told uint64
	telling      bool
}

// receive answers topicService.
func (p *peer) receive(stream *transport.Stream) {
	r := &receiver{peer: p, stream: stream}
	if err := r.begin(); err != nil {
		stream.Close(r.refusal(err))
		return
	}
	stream.Handle(transport.Handler{Message: feed.Receive(r.apply)})
}

func (r *receiver) refusal(err error) error { return refusal(r.peer.m.cluster, err) }

// begin opens the offered topic, and tells the sender what it has.
func (r *receiver) begin() error {
	p, m := r.peer, r.peer.m
	var o offer
	if err := json.Unmarshal(r.stream.Header(), &o); err != nil {
		return fmt.Errorf("malformed offer: %w", err)
	}
	name, err := names.ParseTopic(string(o.Topic))
	if err != nil {
		return err
	}
	if err := p.checkGrant(name.Namespace()); err != nil {
		return err
	}
	if !m.policies(name.Namespace()).Routed(p.cluster, m.cluster) {
		return fmt.Errorf("%w: from %s to %s", errNotRouted, p.cluster, m.cluster)
	}
	ctx, cancel := context.WithTimeout(p.ctx, stepTimeout)
	defer cancel()
	if err := p.mergeShape(ctx, name, o.Partitions); err != nil {
		return err
	}
	if r.topic, err = m.o.Broker.Open(ctx, name, false); err != nil {
		return err
	}
	marks, err := r.topic.Marks(ctx)
	if err != nil {
		return err
	}
	r.origin = topic.Origin{Cluster: p.cluster, Log: o.Log}
	mark := marks[r.origin]
	return r.stream.Queue(nil, binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, mark.Next), mark.Hash))
}

// mergeShape makes the topic exist here, with at least the sender's partitions.
func (p *peer) mergeShape(ctx context.Context, name names.Topic, theirs int) error {
	c := p.m.o.Catalog
	base, index := name.SplitPartition()
	if index >= theirs || index < 0 && theirs != 0 {
		return fmt.Errorf("malformed offer: %s with %d partitions", name, theirs)
	}
	for {
		ours, err := c.Partitions(ctx, base)
		switch {
		case errors.Is(err, catalog.ErrTopicNotFound):
			if err := c.CreateTopic(ctx, base, theirs); !errors.Is(err, catalog.ErrExists) {
				return err
			}
		case err != nil:
			return err
		case (ours == 0) != (theirs == 0):
			return fmt.Errorf("%w: %s %s in %s and %s in %s", errShape, base, shape(theirs), p.cluster, shape(ours), p.m.cluster)
		case ours >= theirs:
			return nil
		default:
			err := c.GrowTopic(ctx, base, theirs)
			// Another stream may have made it larger still.
			if now, _ := c.Partitions(ctx, base); now >= theirs {
				return nil
			}
			return err
		}
	}
}

func shape(partitions int) string {
	if partitions == 0 {
		return "is not partitioned"
	}
	return fmt.Sprintf("has %d partitions", partitions)
}

// apply returns once the topic has taken the runs, not once they are durable:
// that is what keeps many of them under way.
func (r *receiver) apply(runs []topic.Run) error {
	ctx, cancel := context.WithTimeout(r.peer.ctx, stepTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return r.refusal(errors.New("the link has ended"))
	}
	for _, run := range runs {
		if run.Origin != r.origin {
			return r.refusal(errors.New("the entries are not of the origin that was offered"))
		}
		count := run.From.Next + uint64(len(run.Entries))
		if err := r.topic.AppendRun(ctx, run, func(err error) { r.appended(count, err) }); err != nil {
			return r.refusal(err)
		}
		r.peer.received.add(run.Entries)
		r.topic.NoteReceived(r.peer.cluster, run.Entries)
	}
	return nil
}

func (r *receiver) appended(count uint64, err error) {
	if err != nil {
		r.stream.Close(r.refusal(err))
		return
	}
	r.mu.Lock()
	r.stored = max(r.stored, count)
	idle := !r.telling
	r.telling = true
	r.mu.Unlock()
	if idle {
		r.tell()
	}
}

// tell confirms what is stored, and runs again when that has been written.
func (r *receiver) tell() {
	r.mu.Lock()
	count, news := r.stored, r.stored > r.told
	r.told, r.telling = count, news
	r.mu.Unlock()
	if news {
		// An error means that the stream has ended; the next one starts with a mark.
		_ = r.stream.Queue(r.tell, binary.BigEndian.AppendUint64(nil, count))
	}
}
