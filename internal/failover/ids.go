package failover

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// headroom is how many ledgers beyond its current one a cluster announces, so that
	// the announcement holds while the link is cut.
	headroom = 16
	// A new numbering is at least minRaise above all that is known, and up to
	// raiseSpread more, so that two clusters that raise at once do not meet.
	minRaise    = 1 << 10
	raiseSpread = 1 << 13
	// maxLedger is what connectors can pack into one number.
	maxLedger = 1 << 35
	// maxNumberings is how many raised numberings are remembered.
	maxNumberings = 64

	numberingsTable = "numberings"
)

// ErrUntranslated means that a message id may be from a cluster that cannot be asked.
var ErrUntranslated = errors.New("the message id is not from this cluster, and the one that can translate it does not answer")

var errUnchanged = errors.New("nothing to write")

// numbered is a topic's entry in the table "numberings". It outlives the topic, so
// that the ids of the next one of that name are higher still.
type numbered struct {
	// Announced is the highest ledger that another cluster has announced.
	Announced int64 `json:"announced,omitempty"`
	// Raised are the later numberings of the topic whose first is Base, the highest first.
	Base   topic.Numbering  `json:"base,omitempty"`
	Raised topic.Numberings `json:"raised,omitempty"`
}

// of returns a topic's numberings, and the ledger that a new consumer's must be above.
func (n numbered) of(base topic.Numbering) (all topic.Numberings, above int64) {
	if n.Base == base || len(n.Raised) == 0 {
		return append(slices.Clip(n.Raised), base), n.Announced
	}
	return topic.Numberings{base}, max(n.Announced, int64(n.Raised[0])+minRaise)
}

// Numberings returns those of a topic whose first is base. The highest is above a
// ledger, and above all that other clusters have announced.
func (s *Service) Numberings(ctx context.Context, name names.Topic, base topic.Numbering, ledger int64) (topic.Numberings, error) {
	item, _ := s.numberings.Get(name.Path())
	all, above := item.Value.of(base)
	if int64(all[0]) > max(above, ledger) {
		return all, nil
	}
	_, err := s.numberings.Update(ctx, name.Path(), func(n *numbered, _ bool) error {
		if all, above = n.of(base); int64(all[0]) > max(above, ledger) {
			return errUnchanged
		}
		all = slices.Insert(all, 0, topic.Numbering(max(above, ledger)+minRaise+rand.Int64N(raiseSpread)))
		n.Base, n.Raised = base, all[:min(len(all)-1, maxNumberings)]
		return nil
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		return nil, fmt.Errorf("raise the message ids of %s above another cluster's: %w", name, err)
	}
	return all, nil
}

func (s *Service) knownNumberings(t *topic.Topic) topic.Numberings {
	item, _ := s.numberings.Get(t.Name().Path())
	all, _ := item.Value.of(t.Numbering())
	return all
}

func (s *Service) highestLedger(t *topic.Topic) int64 {
	ledger, _ := s.knownNumberings(t)[0].MessageID(t.Written())
	return ledger + headroom
}

// noteLedger durably takes another cluster's announcement.
func (s *Service) noteLedger(ctx context.Context, name names.Topic, ledger int64) error {
	if item, _ := s.numberings.Get(name.Path()); ledger <= item.Value.Announced {
		return nil
	} else if ledger >= maxLedger {
		return fmt.Errorf("the announced ledger %d is out of range", ledger)
	}
	_, err := s.numberings.Update(ctx, name.Path(), func(n *numbered, _ bool) error {
		n.Announced = max(n.Announced, ledger)
		return nil
	})
	return err
}

func (s *Service) forgetNumberings(ns names.Namespace) {
	if prefix := string(ns) + "/"; len(s.numberings.List(prefix)) > 0 {
		if _, err := s.o.Meta.Commit(s.ctx, nil, s.numberings.RemovePrefix(prefix)); err != nil {
			s.o.Logger.Debug("a deleted namespace's numberings stay", "namespace", ns, "error", err)
		}
	}
}

// messageID is the question opTranslate, and place its answer.
type messageID struct {
	Ledger int64 `json:"ledger"`
	Entry  int64 `json:"entry"`
}

type place struct {
	Found  bool   `json:"found"`
	Offset uint64 `json:"offset"`
}

// Translate returns the offset from which a client misses nothing that follows
// another cluster's id. It is that of the id's own entry, unless the clusters hold
// their origins in different orders. found is false if no linked cluster gave the id.
func (s *Service) Translate(ctx context.Context, name names.Topic, ledger, entry int64) (offset uint64, found bool, err error) {
	select {
	case <-s.started:
	case <-ctx.Done():
		return 0, false, ctx.Err()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		place
		err error
	}
	peers := s.peersOf(name)
	answers := make(chan answer, len(peers))
	for _, cluster := range peers {
		go func() {
			p, err := link.Ask[place](ctx, s.links, cluster, link.OfTopic(name), opTranslate, messageID{ledger, entry})
			answers <- answer{p, err}
		}()
	}
	for range peers {
		// The cause is given as text, so that it is not taken for this topic's own.
		if a := <-answers; a.Found {
			return a.Offset, true, nil
		} else if a.err != nil {
			err = fmt.Errorf("%w (%d:%d: %s)", ErrUntranslated, ledger, entry, a.err.Error())
		}
	}
	return 0, false, err
}

// translate answers opTranslate, by asking the topic's owner in the asker's cluster.
func (f *follower) translate(ctx context.Context, from string, id messageID) (p place, err error) {
	_, end := f.t.Bounds()
	offset, _, ok := f.s.knownNumberings(f.t).Offset(id.Ledger, id.Entry, end)
	if !ok || offset < 0 || uint64(offset) > end {
		return p, nil
	}
	var u replica.Update
	if err := f.working(func() (err error) {
		u.Starts, err = f.translator.startsAt(ctx, uint64(offset))
		return err
	}); err != nil {
		return p, err
	}
	return link.Ask[place](ctx, f.s.links, from, link.OfTopic(f.t.Name()), opLocate, u.Encode())
}

// locate answers opLocate, whose question is a replica.Update with only starts.
func (f *follower) locate(ctx context.Context, _ string, starts []byte) (p place, err error) {
	u, err := replica.Decode(starts)
	if err != nil {
		return p, err
	}
	err = f.working(func() (err error) {
		p.Offset, err = f.translator.offsetAt(ctx, u.Starts)
		return err
	})
	p.Found = err == nil
	return p, err
}
