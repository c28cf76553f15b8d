package tier

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
)

const deleteConcurrency = 16

// record is an object's entry in the metadata, under the part of its key that
// follows the cluster's folder. It goes from uploading to one of the other states.
type record struct {
	Place log.Place `json:"place"`
	State state     `json:"state"`
	// Epoch is that of the log's owner who began the upload, and Started when, in Unix milliseconds.
	Epoch   uint32 `json:"epoch"`
	Started int64  `json:"started"`
}

type state string

const (
	uploading state = "uploading"
	stored    state = "stored"
	abandoned state = "abandoned"
)

// nameOf returns the key of an object's record.
func nameOf(o *log.Object) string {
	return o.Key[max(len(o.Key)-nameLength, 0):]
}

// sweep deletes the objects that no log needs: those of one log, or with 0 of all.
func (s *Service) sweep(ctx context.Context, id segment.LogID) error {
	prefix, list := "", s.logs.AllSealed
	if id != 0 {
		prefix, list = id.String()+"/", func(ctx context.Context) ([]directory.Listed, error) { return s.logs.ListedOf(ctx, id) }
	}
	// The records come first: one that is stored then has its segments in the list,
	// or has lost them for good.
	records, err := s.records.Scan(ctx, prefix)
	if err != nil || len(records) == 0 {
		return err
	}
	listed, err := list(ctx)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, l := range listed {
		if l.Object != nil {
			needed[nameOf(l.Object)] = true
		}
	}
	var group errgroup.Group
	group.SetLimit(deleteConcurrency)
	for _, r := range records {
		switch {
		case r.Value.State == stored && !needed[r.Key]:
			group.Go(func() error { return s.erase(ctx, r.Key, r.Value.Place, false) })
		case r.Value.State == abandoned, r.Value.State == uploading && s.orphaned(r):
			group.Go(func() error { return s.discard(ctx, r.Key, r.Value.Place) })
		}
	}
	return group.Wait()
}

// orphaned guesses whether nobody is at work on an upload. If it is wrong, the move
// starts again.
func (s *Service) orphaned(r meta.Item[record]) bool {
	digits, _, _ := strings.Cut(r.Key, "/")
	id, _ := strconv.ParseUint(digits, 16, 64) // No log has the id 0.
	head, revision := s.logs.Head(segment.LogID(id))
	return revision == 0 || head.Deleted || head.Open == nil || head.Epoch > r.Value.Epoch || time.Since(time.UnixMilli(r.Value.Started)) > maxUpload
}

// discardEarlier deletes what this owner of a log and earlier ones left unfinished in a place.
func (s *Service) discardEarlier(ctx context.Context, id segment.LogID, place log.Place, epoch uint32) error {
	records, err := s.records.Scan(ctx, id.String()+"/")
	for _, r := range records {
		if r.Value.State != stored && r.Value.Place == place && r.Value.Epoch <= epoch && err == nil {
			err = s.discard(ctx, r.Key, place)
		}
	}
	return err
}

// discard deletes an object and its parts, unless it turns out to be stored.
func (s *Service) discard(ctx context.Context, name string, place log.Place) error {
	for {
		r, err := s.records.Fetch(ctx, name)
		if err != nil && !errors.Is(err, meta.ErrNotFound) {
			return err
		}
		if r.Value.State == stored {
			return nil
		} else if r.Value.State != uploading {
			s.listSoon(place)
			return s.erase(ctx, name, place, true)
		}
		r.Value.State = abandoned
		if _, err := s.o.Meta.Commit(ctx, []meta.Guard{s.records.At(name, r.Revision)}, s.records.Put(name, r.Value)); err != nil && !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

// erase deletes an object that no segment can come to refer to, and then its record.
func (s *Service) erase(ctx context.Context, name string, place log.Place, unfinished bool) error {
	at, err := s.workingSite(ctx, place)
	if err == nil {
		_, err = at.try(ctx, func(ctx context.Context, _ func(int64)) error {
			key := at.folder + name
			if unfinished {
				if err := abortAll(ctx, at.bucket, key); err != nil {
					return err
				}
			}
			return at.bucket.Delete(ctx, key)
		})
	}
	if errors.Is(err, bucket.ErrNoBucket) {
		s.listSoon(place) // In case the server was wrong.
	} else if err != nil {
		return fmt.Errorf("%s: %w", place, err)
	}
	return s.records.Delete(ctx, name)
}

func abortAll(ctx context.Context, b bucket.Bucket, key string) error {
	uploads, err := b.Uploads(ctx, key)
	for _, u := range uploads {
		if u.Key == key && err == nil {
			err = b.Abort(ctx, u)
		}
	}
	return err
}
