package tier

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// An object takes segments until it has packBytes, or as many as one commit can change.
	packBytes    = 64 << 20
	packSegments = 48
	partBytes    = 8 << 20
	// copyBytes is the size of a read from a store.
	copyBytes = 2 << 20
	// maxUpload bounds one move. An upload that is older counts as abandoned.
	maxUpload = 2 * time.Hour
)

// step does the next piece of what is due for a log, and returns the log's sealed
// segments as it last saw them.
func (s *Service) step(ctx context.Context, id segment.LogID, due topic.Cooling) ([]log.Segment, error) {
	ctx, cancel := context.WithTimeout(ctx, maxUpload)
	defer cancel()
	if due.FreeBelow == 0 {
		// A place that is known to fail costs no request to the metadata store.
		if _, err := s.workingSite(ctx, due.To); err != nil {
			return nil, err
		}
	}
	listed, err := s.logs.ListedOf(ctx, id)
	if err != nil {
		return nil, err
	}
	err = s.release(ctx, listed, due)
	if run := nextRun(listed, due.MoveBelow); len(run) > 0 {
		err = errors.Join(err, s.move(ctx, run, due))
	}
	sealed, listErr := s.logs.SealedOf(ctx, id)
	if listErr != nil {
		return nil, listErr
	}
	return sealed, err
}

func (s *Service) workingSite(ctx context.Context, place log.Place) (*site, error) {
	at, err := s.site(place)
	if err != nil {
		return nil, err
	}
	return at, at.probe(ctx)
}

// nextRun returns the oldest segments below a position that have no object, as many
// as go into one.
func nextRun(listed []directory.Listed, below uint64) (run []log.Segment) {
	var bytes int64
	for _, l := range listed {
		if l.End.Position > below || len(run) == packSegments || bytes >= packBytes {
			break
		} else if l.Object == nil {
			run, bytes = append(run, l.Segment), bytes+l.Bytes
		}
	}
	return run
}

// release takes segments whose deletion lag is over off their stores, after a look
// at their objects. One whose object has been lost or damaged is moved again.
func (s *Service) release(ctx context.Context, listed []directory.Listed, due topic.Cooling) error {
	for _, l := range listed {
		if l.End.Position > due.FreeBelow || l.Object == nil || l.Offloaded() {
			continue
		}
		err := s.verify(ctx, &l.Segment)
		if isDamage(err) || errors.Is(err, bucket.ErrNoBucket) {
			again := topic.Cooling{To: due.To, Epoch: due.Epoch}
			if again.To.Bucket == "" {
				again.To = l.Object.Place
			}
			damage := err
			if err = s.move(ctx, []log.Segment{l.Segment}, again); err == nil {
				s.o.Logger.Warn("replaced a damaged object from the stores", "segment", l.ID, "error", damage)
			}
		} else if err == nil {
			l.Ensemble = nil
			err = s.logs.Amend(ctx, l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// objectKey is "" for a segment that has no object.
func objectKey(of *log.Segment) string {
	if of.Object == nil {
		return ""
	}
	return of.Object.Key
}

// move takes the four steps of the package's comment, for segments that have no
// object, or the same one.
func (s *Service) move(ctx context.Context, run []log.Segment, due topic.Cooling) error {
	id, replaced := run[0].ID.Log, objectKey(&run[0])
	at, err := s.workingSite(ctx, due.To)
	if err != nil {
		return err
	}
	// However often a move fails, a log has one leftover in a place.
	if err := s.discardEarlier(ctx, id, at.place, due.Epoch); err != nil {
		return err
	}
	name := fmt.Sprintf("%s/%016x-%s%08x", id, run[0].First, s.tag(), rand.Uint32())
	intent := record{Place: at.place, State: uploading, Epoch: due.Epoch, Started: time.Now().UnixMilli()}
	revision, err := s.o.Meta.Commit(ctx, []meta.Guard{s.records.At(name, 0)},
		s.records.Put(name, intent), s.places.Put(placeKey(at.place), usedPlace{Place: at.place, Used: intent.Started}))
	if err != nil {
		return err
	}
	err = s.upload(ctx, at, at.folder+name, run)
	for i := 0; i < len(run) && err == nil; i++ {
		err = s.verify(ctx, &run[i])
	}
	if err == nil {
		err = s.commit(ctx, meta.Item[record]{Key: name, Value: intent, Revision: revision}, run, replaced, due.Lag)
	}
	if err == nil {
		return nil
	}
	if err := s.discard(ctx, name, at.place); err != nil {
		s.o.Logger.Debug("an unfinished object will be deleted later", "key", at.folder+name, "error", err)
	}
	if errors.Is(err, errOvertaken) {
		return nil
	}
	return err
}

// upload writes the object, and sets the Object of each segment.
func (s *Service) upload(ctx context.Context, at *site, key string, run []log.Segment) error {
	var e encoder
	w := objectWriter{site: at, key: key}
	// Some servers take only parts of one size, and a last one that is no larger.
	writeFullParts := func() error {
		for ; len(e.out) > s.partBytes; e.drop(s.partBytes) {
			if err := w.writePart(ctx, e.out[:s.partBytes]); err != nil {
				return err
			}
		}
		return nil
	}
	for i := range run {
		of := &run[i]
		if err := of.Walk(ctx, s.o.Stores, of.Ensemble, of.First, copyBytes, func(records []segment.Record) error {
			e.add(records)
			return writeFullParts()
		}); err != nil {
			return err
		}
		of.Object = &log.Object{Place: at.place, Key: key}
		of.Object.Index, of.Object.IndexBytes = e.endSegment(of)
	}
	if err := writeFullParts(); err != nil {
		return err
	}
	return w.finish(ctx, e.out)
}

// objectWriter writes an object at once if it is small, and else in parts.
type objectWriter struct {
	*site
	key    string
	upload bucket.Upload
	tags   []string
}

func (w *objectWriter) writePart(ctx context.Context, data []byte) error {
	return w.send(ctx, len(data), func(ctx context.Context) (err error) {
		if w.upload.ID == "" {
			if w.upload, err = w.bucket.Begin(ctx, w.key); err != nil {
				return err
			}
		}
		// An HTTP client may read on after a request has returned, and data is reused.
		tag, err := w.bucket.PutPart(ctx, w.upload, len(w.tags)+1, slices.Clone(data))
		if err == nil {
			w.tags = append(w.tags, tag)
		}
		return err
	})
}

func (w *objectWriter) finish(ctx context.Context, rest []byte) error {
	if len(w.tags) == 0 {
		return w.send(ctx, len(rest), func(ctx context.Context) error { return w.bucket.Put(ctx, w.key, rest) })
	}
	if err := w.writePart(ctx, rest); err != nil {
		return err
	}
	err := w.send(ctx, partBytes, func(ctx context.Context) error { return w.bucket.Complete(ctx, w.upload, w.tags) })
	if errors.Is(err, bucket.ErrNoObject) {
		return nil // An attempt whose answer was lost may have ended the upload. Reading it back tells.
	}
	return err
}

// verify reads all of a segment from its object.
func (s *Service) verify(ctx context.Context, of *log.Segment) error {
	at, err := s.site(of.Object.Place)
	if err != nil {
		return err
	}
	blocks, err := at.readIndex(ctx, of)
	if err != nil {
		return err
	}
	return at.readBlocks(ctx, of, blocks, func([]segment.Record) {})
}

var errOvertaken = errors.New("the object is no longer wanted")

// commit records the object, for those of its segments that are still on stores and
// still have the replaced object, or with "" none.
func (s *Service) commit(ctx context.Context, intent meta.Item[record], run []log.Segment, replaced string, keepCopies bool) error {
	intent.Value.State = stored
	for {
		listed, err := s.logs.ListedOf(ctx, run[0].ID.Log)
		if err != nil {
			return err
		}
		guards, ops := []meta.Guard{s.records.At(intent.Key, intent.Revision)}, []meta.Op{s.records.Put(intent.Key, intent.Value)}
		for _, l := range listed {
			i := slices.IndexFunc(run, func(moved log.Segment) bool { return moved.ID == l.ID })
			if i < 0 || l.Offloaded() || objectKey(&l.Segment) != replaced {
				continue
			}
			l.Object = run[i].Object
			if l.Object.Stored = time.Now().UnixMilli(); !keepCopies {
				l.Ensemble = nil
			}
			guard, op := s.logs.Rewrite(l)
			guards, ops = append(guards, guard), append(ops, op)
		}
		if len(ops) == 1 {
			return errOvertaken
		}
		if _, err := s.o.Meta.Commit(ctx, guards, ops...); !errors.Is(err, meta.ErrConflict) {
			return err
		}
		// Either repair has edited a segment, or the upload was taken for abandoned.
		if now, err := s.records.Fetch(ctx, intent.Key); err != nil && !errors.Is(err, meta.ErrNotFound) {
			return err
		} else if now.Revision != intent.Revision {
			return errOvertaken
		}
	}
}
