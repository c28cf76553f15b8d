package topic

import (
	"fmt"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A Pulsar cluster's replicator, and the importer, forward that cluster's entries in
// order, each with the position that it has there. The topic keeps the last one, for
// good and whatever its policies say, and drops what is not beyond it. The two share
// that mark, so either can go on where the other stopped. It lies in the trail named
// entry.ReplicatorPrefix plus the cluster.

// maxSources bounds the clusters that one topic keeps a mark of.
const maxSources = 100

// sourceMark is how far a topic has got with one Pulsar cluster.
type sourceMark struct {
	entry.Position
	// newest is the highest publish time so far. An entry with a later one is no
	// repeat, wherever it stands: the cluster was built anew, and counts from the start.
	newest int64
}

func (m *sourceMark) covers(at entry.Position, published int64) bool {
	return m != nil && at.Compare(m.Position) <= 0 && published <= m.newest
}

func (m *sourceMark) appendTo(b []byte) []byte {
	return varint.Append(b, uint64(m.Ledger), uint64(m.Entry), uint64(m.newest))
}

func readSourceMark(d *varint.Decoder) *sourceMark {
	return &sourceMark{entry.Position{Ledger: int64(d.Number()), Entry: int64(d.Number())}, int64(d.Number())}
}

// Forwards returns the Pulsar cluster whose entries a producer's name says that it
// forwards, or "".
func Forwards(producer string) (cluster string) {
	if cluster, ok := strings.CutPrefix(producer, entry.ImporterPrefix); ok {
		return cluster
	}
	if clusters, ok := strings.CutPrefix(producer, entry.ReplicatorPrefix); ok {
		cluster, _, _ = strings.Cut(clusters, "-->")
	}
	return cluster
}

func (info *ProducerInfo) replicates() bool { return Forwards(info.Name) != "" }
func (info *ProducerInfo) imports() bool    { return strings.HasPrefix(info.Name, entry.ImporterPrefix) }

func (s *state) sourceMark(cluster string) *sourceMark {
	if t := s.trails[entry.ReplicatorPrefix+cluster]; t != nil {
		return t.source
	}
	return nil
}

// passSource moves the mark to an entry that is being added to a run.
func (s *state) passSource(r *newRun, at entry.Position, published int64) error {
	if r.source == nil {
		sources := 0
		for _, t := range s.trails {
			if t.source != nil {
				sources++
			}
		}
		if sources >= maxSources {
			return fmt.Errorf("%w: the topic has messages from %d Pulsar clusters, which is the limit", ErrNotAllowed, maxSources)
		}
		r.source = &sourceMark{newest: published}
		s.trailOf(entry.ReplicatorPrefix + r.cluster).source = r.source
	}
	r.source.Position, r.source.newest = at, max(r.source.newest, published)
	return nil
}

// tell answers an importer's marker, which asks where to go on. The receipt has the
// ledger plus 1 and the entry in place of its sequence ids, or zeros.
func (m *sourceMark) tell(r *Receipt) {
	if r.Sequence, r.HighestSequence = 0, 0; m != nil {
		r.Sequence, r.HighestSequence = uint64(m.Ledger+1), uint64(m.Entry)
	}
}
