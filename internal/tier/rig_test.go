package tier

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket/buckettest"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const clusterID = "00000000000000c1"

var place = log.Place{Bucket: "cold", Prefix: "p"}

// world is a cluster's metadata in a real etcd, its stores and one bucket.
type world struct {
	log.Stores // Only Read and Distance are used.
	t          *testing.T
	random     *rand.Rand
	meta       *meta.Store
	catalog    *catalog.Catalog
	bucket     buckettest.Memory

	mu      sync.Mutex
	records map[segment.LogID][]segment.Record
}

func newWorld(t *testing.T, etcd *meta.Embedded, seed uint64) *world {
	store, err := meta.Connect(t.Context(), meta.Options{Embedded: etcd, Cluster: t.Name()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), meta: store, bucket: buckettest.New(), records: map[segment.LogID][]segment.Record{}}
	w.bucket.MinPart = 4 << 10
	w.catalog, err = catalog.Open(t.Context(), store, "east")
	require.NoError(t, err)
	return w
}

// node returns a service that has just started, and does only what it is told.
func (w *world) node(intercept func(op string, do func() error) error) *Service {
	b := w.bucket
	b.Intercept = intercept
	s := New(Options{
		Meta: w.meta, Catalog: w.catalog, Stores: w, Cluster: clusterID, Memory: 64 << 20, Logger: slog.New(slog.DiscardHandler),
		Open: func(_, _, _ string) (bucket.Bucket, error) { return b, nil }, Leads: func() bool { return true },
	})
	s.patience, s.partBytes = 0, b.MinPart
	w.t.Cleanup(s.endLife)
	return s
}

func (w *world) Distance(segment.StoreID) time.Duration { return 0 }

func (w *world) Read(_ segment.StoreID, r segment.Read, done func([]segment.Record, error)) {
	done(w.recordsOf(r.Segment.Log)[r.From:min(r.Below, r.From+3)], nil)
}

func (w *world) recordsOf(id segment.LogID) []segment.Record {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.records[id]
}

// newLog makes a log of epoch 1, with so many sealed segments of so many records.
func (w *world) newLog(segments, perSegment, maxBody int) segment.LogID {
	id := segment.LogID(w.random.Uint64() | 1)
	noise := make([]byte, 2*maxBody)
	for i := range noise {
		noise[i] = byte(w.random.Uint32())
	}
	var records []segment.Record
	var end log.Edge
	for i := range segments {
		s := log.Segment{ID: segment.ID{Log: id, Epoch: 1, Counter: uint32(i)}, Ensemble: []log.Member{{Store: "a", Whole: true}}, First: end.Position, FirstOffset: end.Offset}
		for range perSegment {
			r := segment.Record{
				Position: end.Position, Offset: end.Offset, Entries: w.random.Uint32N(4), Checkpoint: end.Position / 5 * 5, Time: int64(end.Position),
				Body: noise[w.random.IntN(maxBody):][:1+w.random.IntN(maxBody)],
			}
			records, s.Bytes, end = append(records, r), s.Bytes+int64(len(r.Body)), log.Edge{Position: r.Position + 1, Offset: r.EndOffset()}
		}
		s.End = end
		w.swap(id, 1, &s)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records[id] = records
	return id
}

func (w *world) swap(id segment.LogID, epoch uint32, sealed *log.Segment) {
	_, revision := w.catalog.Logs().Head(id)
	done := make(chan error, 1)
	w.catalog.Logs().Swap(id, revision, log.Head{Epoch: epoch, Open: &log.Segment{}}, sealed, func(_ int64, err error) { done <- err })
	require.NoError(w.t, <-done)
}

func (w *world) sealed(id segment.LogID) []log.Segment {
	sealed, err := w.catalog.Logs().SealedOf(w.t.Context(), id)
	require.NoError(w.t, err)
	return sealed
}

// trim forgets a log's oldest segments.
func (w *world) trim(id segment.LogID, count int) {
	_, revision := w.catalog.Logs().Head(id)
	sealed, done := w.sealed(id), make(chan error, 1)
	w.catalog.Logs().Forget(id, revision, sealed[:min(count, len(sealed))], func(err error) { done <- err })
	require.NoError(w.t, <-done)
}

func (w *world) delete(id segment.LogID) {
	_, err := w.meta.Commit(w.t.Context(), nil, w.catalog.Logs().Delete(id)...)
	require.NoError(w.t, err)
}

const everything = 1 << 60

func moveAll(ctx context.Context, s *Service, id segment.LogID, epoch uint32) error {
	_, err := s.step(ctx, id, topic.Cooling{MoveBelow: everything, FreeBelow: everything, To: place, Epoch: epoch})
	return err
}

// readAll reads segments from their objects as a consumer would, and returns what came
// before any error.
func readAll(s *Service, segments []log.Segment, maxBytes int) (all []segment.Record, err error) {
	for i := range segments {
		for from := segments[i].First; from < segments[i].End.Position; from = all[len(all)-1].Position + 1 {
			records, err := s.read(segments[i:], segment.Read{From: from, MaxBytes: maxBytes})
			if err != nil {
				return all, err
			}
			all = append(all, records...)
		}
	}
	return all, nil
}
