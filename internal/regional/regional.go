// Package regional gives a region its own copy of a topic that is owned
// elsewhere, so that each entry crosses into the region once, however many read
// it there and however often.
//
// A [Copy] follows the owner over a line, and learns from it what is confirmed;
// it serves nothing else. Where the entries come from depends on the segment:
//
//   - If its ensemble has a store in the region, they have crossed already. The
//     owner sends only how far they are confirmed, and the Copy reads that store.
//   - If not, the owner sends the records as they are confirmed. Older ones are
//     fetched from the owner when someone first reads them, and ahead of a
//     reader that goes on.
//
// Records that come from the owner are written to a store of the region as
// trailing copies. Confirmed records never change, so these need no fence and no
// entry in the metadata: the store itself says which it has, and may drop any.
// A broker keeps only a cache in memory.
//
// Records cross whether or not their transaction is decided. A Copy serves them only
// as far as the owner says that all are, and hides those that it says were aborted.
package regional

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/log/remote"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// The services' names carry the version of their messages.
const (
	// followService is a line from a Copy to the owner, opened with a Ref. The
	// welcome is a tip and a topic.Visibility, as JSON. Then the owner sends:
	followService = "follow/1"
	// kindTip, a tip as JSON, when the open segment or the start has changed;
	kindTip = relay.FirstKind
	// kindProgress: confirmed offset, confirmed position, how many of those entries
	// are not offered yet with a flag in the lowest bit, if that is set how many wait
	// for a transaction, then records to the end;
	kindProgress = relay.FirstKind + 1
	// kindVisibility, after an abort or termination: the readable offset with the
	// termination in the lowest bit, then the newly aborted as package topic writes them.
	kindVisibility = relay.FirstKind + 2

	// endService answers a Ref with the readable offset, as a uvarint.
	endService = "follow-end/1"
	// fetchService answers a fetch with records.
	fetchService = "follow-fetch/1"
)

// Ref names one incarnation of a topic.
type Ref struct {
	Topic names.Topic   `json:"topic"`
	Log   segment.LogID `json:"log,string"`
}

// Options configures a Region.
type Options struct {
	Nodes     *netmap.Map
	Transport *transport.Endpoint
	Stores    *remote.Stores
	Directory *directory.Directory
	Broker    *topic.Broker
	// Owned returns a topic that this broker owns, for another broker.
	Owned func(context.Context, Ref) (*topic.Topic, error)
	// Keeper names the region's store for a topic's trailing copies, if any.
	Keeper func(names.Topic) (segment.StoreID, bool)
	// CacheBytes bounds the records that all copies keep in memory.
	CacheBytes int64
}

// Region is one broker's part in regional copies: it starts copies of topics
// owned elsewhere, and feeds other brokers' copies of its own.
type Region struct {
	options Options
	cache   *log.ReadCache
	feeds   feeds
}

// New starts to serve other brokers. stop ends that.
func New(o Options) (r *Region, stop func()) {
	r = &Region{options: o, cache: log.NewReadCache(o.CacheBytes), feeds: feeds{byTopic: map[*topic.Topic][]*feed{}}}
	relay.Listen(o.Transport, o.Nodes, followService, r.acceptFollower)
	relay.Answer(o.Transport, endService, r.answerEnd)
	relay.AnswerInParts(o.Transport, fetchService, r.answerFetch)
	return r, o.Broker.Watch(topic.Observer{Grew: r.feeds.wake, Closed: r.feeds.close, Uses: func(t *topic.Topic) bool { return len(r.feeds.of(t)) > 0 }})
}

// Expel ends the feeds to regions that their topics no longer allow.
func (r *Region) Expel() {
	var barred []*feed
	r.feeds.mu.RLock()
	for t, all := range r.feeds.byTopic {
		for _, f := range all {
			if !t.Policy().Allows(f.line.Peer.Region) {
				barred = append(barred, f)
			}
		}
	}
	r.feeds.mu.RUnlock()
	for _, f := range barred {
		f.line.Close()
	}
}

// Forget drops a log's records from the cache.
func (r *Region) Forget(id segment.LogID) { r.cache.Forget(id) }

// Tidy gives back the memory of records that were already cached at the last call.
func (r *Region) Tidy() { r.cache.Expire() }
