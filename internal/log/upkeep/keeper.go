// Package upkeep keeps a store's contents in line with the metadata. It fetches
// the sealed segments that list the store and that it lacks, replaces those
// that have rotted, and frees those that no log needs there.
//
// Repairing, draining and raising durability all come down to editing a
// segment's ensemble, which package scheduler does; the copying is here. One
// goroutine does the fetching and the freeing in turn, so a copy is never freed
// between being checked and being recorded as whole.
package upkeep

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
)

// Options configures a Keeper.
type Options struct {
	Store     *store.Store
	Directory *directory.Directory
	// Others reaches the stores to copy from.
	Others log.Stores
	// Seal asks a broker to seal the open segment of a log that it owns.
	Seal func(ctx context.Context, owner string, id segment.LogID) error
	// Barred, if set, returns the logs whose records may not be in the store's region.
	// It fetches none of those, and erases each copy as soon as it may go.
	Barred func() map[segment.LogID]bool
	// ScrubEvery is the pause between two checks of all that the store holds.
	ScrubEvery time.Duration
	Logger     *slog.Logger
}

// Keeper looks after one store.
type Keeper struct {
	Options
	follower *directory.Follower
	// freed is the metadata revision up to which deleted logs are gone from here.
	freed atomic.Int64

	mu sync.Mutex
	// rotten are the segments in which a scrub found damage, with when it did.
	rotten map[segment.ID]time.Time
	// barredSince is when copies of barred logs were found; zero once they are erased.
	barredSince time.Time
}

// New returns a keeper, which works while Run does.
func New(o Options) *Keeper {
	return &Keeper{Options: o, follower: o.Directory.Follow(), rotten: map[segment.ID]time.Time{}}
}

// Poke asks for a look at the metadata soon, because nodes or policies changed.
func (k *Keeper) Poke() { k.follower.Poke() }

// Freed is a revision of the metadata: the store has nothing left of the logs that
// were deleted up to it.
func (k *Keeper) Freed() int64 { return k.freed.Load() }

// Run works until the context ends.
func (k *Keeper) Run(ctx context.Context) {
	var background sync.WaitGroup
	background.Go(func() { k.scrub(ctx) })
	k.follower.Run(ctx, k.Logger, "bring the store's segments up to date", k.pass)
	background.Wait()
}

func (k *Keeper) pass(ctx context.Context) (again bool, err error) {
	if err := k.dropDeleted(ctx); err != nil {
		return false, err
	}
	held, err := k.Store.Segments()
	if err != nil {
		return false, err
	}
	// The heads are read before the list: a segment that a head has left behind
	// is then either in the list or gone for good.
	heads := map[segment.LogID]log.Head{}
	for _, h := range held {
		// Most logs have only their open segment here, which the zero head keeps too.
		if head, _ := k.Directory.Head(h.ID.Log); head.Open == nil || head.Open.ID != h.ID {
			heads[h.ID.Log] = head
		}
	}
	sealed, err := k.Directory.AllSealed(ctx)
	if err != nil {
		return false, err
	}
	mine := map[segment.ID]*log.Segment{}
	starts := map[segment.LogID]uint64{}
	for i := range sealed {
		if i == 0 || sealed[i].ID.Log != sealed[i-1].ID.Log {
			starts[sealed[i].ID.Log] = sealed[i].First
		}
		if sealed[i].Offloaded() && starts[sealed[i].ID.Log] == sealed[i].First {
			starts[sealed[i].ID.Log] = sealed[i].End.Position
		}
		if sealed[i].Has(k.Store.ID()) {
			mine[sealed[i].ID] = &sealed[i].Segment
		}
	}
	var barred map[segment.LogID]bool
	if k.Barred != nil {
		barred = k.Barred()
	}
	err = k.collect(held, heads, starts, mine, barred)
	expelling := k.expel(held, mine, barred)
	if k.Store.Full() {
		return true, err
	}
	return k.fill(ctx, held, mine) || expelling, errors.Join(err, k.replaceRotten(ctx, mine))
}
