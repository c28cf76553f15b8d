package tier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
)

const (
	// The pause between two listings of a place doubles from minListing to maxListing.
	minListing = 2 * time.Second
	maxListing = 6 * time.Hour
	// forgetPlaceAfter is how long after its last upload an empty place is still listed.
	forgetPlaceAfter = 30 * 24 * time.Hour
	placesTable      = "object-places"
	nameLength       = 3*16 + 2
)

var objectName = regexp.MustCompile(`^[0-9a-f]{16}/[0-9a-f]{16}-[0-9a-f]{16}$`)

// usedPlace is a place's entry in the metadata. It outlives the policy that named it.
type usedPlace struct {
	Place log.Place `json:"place"`
	// Used is when an upload to it last began, in Unix milliseconds.
	Used int64 `json:"used"`
}

func placeKey(p log.Place) string {
	return fmt.Sprintf("%q", []string{p.Endpoint, p.Region, p.Bucket, p.Prefix})
}

// listing says when a place is listed next.
type listing struct {
	due   time.Time
	pause time.Duration
}

// listSoon has a place watched closely for a while, because an upload may yet land there.
func (s *Service) listSoon(place log.Place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.listings[place]; l.pause != minListing {
		s.listings[place] = listing{due: time.Now().Add(minListing), pause: minListing}
	}
	s.follower.Poke()
}

// auditDue lists the places whose turn it is, and reports whether another's comes
// soon. The leader sees to all of them, and other nodes to those of listSoon.
func (s *Service) auditDue(ctx context.Context, leads bool) (soon bool, err error) {
	var used []meta.Item[usedPlace]
	if leads {
		if used, err = s.places.Scan(ctx, ""); err != nil {
			return false, err
		}
	}
	s.mu.Lock()
	for _, u := range used {
		if _, known := s.listings[u.Value.Place]; !known {
			s.listings[u.Value.Place] = listing{pause: 2 * minListing}
		}
	}
	listings := maps.Clone(s.listings)
	s.mu.Unlock()
	for place, was := range listings {
		next := was
		if start := time.Now(); start.After(was.due) {
			// What a failure hides is found later. Deletions and moves report the cause.
			forgotten, err := s.audit(ctx, place)
			if err != nil {
				s.o.Logger.Debug("could not list a bucket", "place", place, "error", err)
			}
			// Listing takes a small part of the time, however many objects there are.
			next = listing{due: time.Now().Add(max(was.pause, 20*time.Since(start))), pause: min(2*was.pause, maxListing)}
			s.mu.Lock()
			if forgotten || !leads && was.pause == maxListing {
				delete(s.listings, place)
			} else if s.listings[place] == was {
				s.listings[place] = next
			}
			s.mu.Unlock()
		}
		soon = soon || next.pause <= 8*minListing
	}
	return soon, nil
}

// audit compares the cluster's folder in a place with the metadata. It deletes what
// has no record, has missing objects looked into, and forgets a place that is long
// out of use.
func (s *Service) audit(ctx context.Context, place log.Place) (forgotten bool, err error) {
	at, err := s.site(place)
	if err != nil {
		return false, err
	}
	sealed, err := s.logs.AllSealed(ctx)
	if err != nil {
		return false, err
	}
	sizes, uploads, err := at.inventory(ctx)
	if err != nil && !errors.Is(err, bucket.ErrNoBucket) {
		return false, err
	}
	for i := range sealed {
		if o := sealed[i].Object; o != nil && o.Place == place && sizes[nameOf(o)] < o.Index+o.IndexBytes {
			s.suspect(&sealed[i].Segment, theIndex)
		}
	}
	use, err := s.places.Fetch(ctx, placeKey(place))
	if err != nil && !errors.Is(err, meta.ErrNotFound) {
		return false, err
	}
	// The records come after the listing, because each is written before its object.
	records, err := s.records.Scan(ctx, "")
	if err != nil {
		return false, err
	}
	states, empty := map[string]state{}, len(sizes)+len(uploads) == 0
	for _, r := range records {
		states[r.Key], empty = r.Value.State, empty && r.Value.Place != place
	}
	for _, u := range uploads {
		if states[strings.TrimPrefix(u.Key, at.folder)] != uploading && err == nil {
			err = at.send(ctx, 0, func(ctx context.Context) error { return at.bucket.Abort(ctx, u) })
		}
	}
	for name := range sizes {
		if states[name] == "" && s.madeHere(name) && err == nil {
			err = at.send(ctx, 0, func(ctx context.Context) error { return at.bucket.Delete(ctx, at.folder+name) })
		}
	}
	if !empty || time.Since(time.UnixMilli(use.Value.Used)) < forgetPlaceAfter {
		return false, err
	}
	_, err = s.o.Meta.Commit(ctx, []meta.Guard{s.places.At(use.Key, use.Revision)}, s.places.Remove(use.Key))
	return err == nil, err
}

// inventory lists the cluster's objects, by the names of their records, and its uploads.
func (s *site) inventory(ctx context.Context) (sizes map[string]int64, uploads []bucket.Upload, err error) {
	sizes = map[string]int64{}
	ours := func(key string) (string, bool) {
		name, ok := strings.CutPrefix(key, s.folder)
		return name, ok && objectName.MatchString(name)
	}
	_, err = s.try(ctx, func(ctx context.Context, expect func(int64)) error {
		all, err := s.bucket.Uploads(ctx, s.folder)
		if err != nil {
			return err
		}
		for _, u := range all {
			if _, ok := ours(u.Key); ok {
				uploads = append(uploads, u)
			}
		}
		return s.bucket.List(ctx, s.folder, func(key string, size int64) bool {
			if name, ok := ours(key); ok {
				sizes[name] = size
			}
			expect(0)
			return true
		})
	})
	return sizes, uploads, err
}
