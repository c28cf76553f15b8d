package tier

import (
	"bytes"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func TestService(t *testing.T) {
	t.Parallel()
	etcd := metatest.Start(t)
	for name, test := range map[string]func(*testing.T, *world){
		"reads":                   testReads,
		"every byte is checked":   testEveryByteIsChecked,
		"damage is reported":      testDamageIsReported,
		"a bad copy is not kept":  testBadCopy,
		"damage during the lag":   testDamageDuringTheLag,
		"failures do not pile up": testFailuresDoNotPileUp,
		"deleting in an outage":   testDeletingInAnOutage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, etcd, 1))
		})
	}
}

func (w *world) movedLog(segments, perSegment, maxBody int) (segment.LogID, []log.Segment) {
	id, s := w.newLog(segments, perSegment, maxBody), w.node(nil)
	s.partBytes = 1 << 20
	require.NoError(w.t, moveAll(w.t.Context(), s, id, 1))
	return id, w.sealed(id)
}

func same(a, b []segment.Record) bool {
	return slices.EqualFunc(a, b, func(a, b segment.Record) bool {
		return a.Position == b.Position && a.Offset == b.Offset && a.Entries == b.Entries && a.Checkpoint == b.Checkpoint && a.Time == b.Time && bytes.Equal(a.Body, b.Body)
	})
}

func codes(s *Service) (codes []string) {
	for _, c := range s.Conditions() {
		codes = append(codes, c.Code)
	}
	return codes
}

func testReads(t *testing.T, w *world) {
	id, sealed := w.movedLog(3, 200, 80<<10)
	want := w.recordsOf(id)
	require.Len(t, w.bucket.Objects(), 1, "the segments share an object")

	var gets atomic.Int64
	counting := func(_ string, do func() error) error {
		gets.Add(1)
		return do()
	}
	s := w.node(counting)
	_, err := s.read(sealed, segment.Read{From: 50, MaxBytes: 1})
	require.NoError(t, err)
	require.EqualValues(t, 2, gets.Swap(0), "a search fetches the index and one block")
	for _, r := range want[sealed[1].First:sealed[1].End.Position] {
		for offset := r.Offset; offset < r.EndOffset(); offset++ {
			got, err := s.read(sealed[1:], segment.Read{From: offset, ByOffset: true, MaxBytes: 1})
			require.NoError(t, err)
			require.True(t, same([]segment.Record{r}, got), "offset %d", offset)
		}
	}

	gets.Store(0)
	s = w.node(counting)
	s.cache.limit = 64 << 20
	got, err := readAll(s, sealed, 1<<20)
	require.NoError(t, err)
	require.True(t, same(want, got))
	require.Less(t, gets.Load(), int64(45), "a backlog of 85 blocks comes in ranges")

	// Readers share a cache that is far too small for them, and a server that often fails.
	var small *Service
	small = w.node(func(_ string, do func() error) error {
		small.cache.mu.Lock()
		assert.LessOrEqual(t, small.cache.bytes, small.cache.limit)
		small.cache.mu.Unlock()
		if gets.Add(1)%40 == 0 {
			return errDown
		}
		return do()
	})
	small.cache.limit, small.patience = 2<<20, time.Minute
	var readers sync.WaitGroup
	for i := range 9 {
		readers.Go(func() {
			got, err := readAll(small, sealed[i%3:], 100<<10<<(i/3))
			assert.NoError(t, err)
			assert.True(t, same(want[sealed[i%3].First:], got))
		})
	}
	readers.Wait()
	require.Eventually(t, func() bool {
		small.cache.mu.Lock()
		defer small.cache.mu.Unlock()
		small.cache.expire(time.Now())
		return small.cache.bytes == 0 && small.cache.spentBytes == 0 && len(small.cache.items) == 0
	}, time.Minute, time.Millisecond)

	s = w.node(nil)
	s.cache.limit = 1 << 10
	got, err = readAll(s, sealed[:1], 1<<20)
	require.NoError(t, err, "a block may be larger than the cache")
	require.True(t, same(want[:200], got))
}

func testEveryByteIsChecked(t *testing.T, w *world) {
	id, sealed := w.movedLog(2, 3, 20)
	key := sealed[0].Object.Key
	good := w.bucket.Objects()[key]
	for i := range good {
		flipped := slices.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		for _, bad := range [][]byte{flipped, good[:i]} {
			require.NoError(t, w.bucket.Put(t.Context(), key, bad))
			got, err := readAll(w.node(nil), sealed, 1<<20)
			require.True(t, isDamage(err), "byte %d: %v", i, err)
			require.True(t, same(w.recordsOf(id)[:len(got)], got))
		}
	}
	require.NoError(t, w.bucket.Put(t.Context(), key, good))
	sealed[0].Object = sealed[1].Object
	_, err := readAll(w.node(nil), sealed, 1<<20)
	require.ErrorContains(t, err, "is not that of segment")
}

func testDamageIsReported(t *testing.T, w *world) {
	id, sealed := w.movedLog(1, 40, 80<<10)
	ctx, key, s := t.Context(), sealed[0].Object.Key, w.node(nil)
	good := w.bucket.Objects()[key]
	bad := slices.Clone(good)
	bad[len(bad)/2]++
	require.NoError(t, w.bucket.Put(ctx, key, bad))
	got, err := readAll(s, sealed, 1<<20)
	require.ErrorIs(t, err, errCorrupt)
	require.NotEmpty(t, got)
	_, err = s.read(sealed, segment.Read{From: 39, MaxBytes: 1 << 20})
	require.NoError(t, err, "a reader may seek past the damage")
	s.inquire(ctx)
	require.Equal(t, []string{"cold-objects-damaged"}, codes(s))
	require.NoError(t, w.bucket.Put(ctx, key, good))
	s.inquire(ctx)
	require.Empty(t, codes(s))

	require.NoError(t, w.bucket.Delete(ctx, key))
	_, err = s.pass(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"cold-objects-damaged"}, codes(s), "the listing finds it without a reader")
	require.Contains(t, s.Conditions()[0].Problem, key)
	w.trim(id, 1)
	s.inquire(ctx)
	require.Empty(t, codes(s))
}

func testBadCopy(t *testing.T, w *world) {
	id := w.newLog(1, 3, 100)
	spoil := func() {
		for key, data := range w.bucket.Objects() {
			data[0]++
			require.NoError(t, w.bucket.Put(t.Context(), key, data))
		}
	}
	require.ErrorIs(t, moveAll(t.Context(), w.node(func(op string, do func() error) error {
		err := do()
		if op == "Put" {
			spoil()
		}
		return err
	}), id, 1), errCorrupt)
	require.Nil(t, w.sealed(id)[0].Object)
	require.Empty(t, w.bucket.Objects())
}

func testDamageDuringTheLag(t *testing.T, w *world) {
	ctx := t.Context()
	for name, damage := range map[string]func(key string) error{
		"missing": func(key string) error { return w.bucket.Delete(ctx, key) },
		"corrupt": func(key string) error {
			data := w.bucket.Objects()[key]
			data[0]++
			return w.bucket.Put(ctx, key, data)
		},
	} {
		id, s := w.newLog(3, 3, 100), w.node(nil)
		lagging, err := s.step(ctx, id, topic.Cooling{MoveBelow: everything, To: place, Lag: true, Epoch: 1})
		require.NoError(t, err)
		_, err = s.read(lagging[1:], segment.Read{From: lagging[1].First, MaxBytes: 1})
		require.NoError(t, err)
		s.cache.drop(s.cache.items[keyOf(&lagging[1], 0)]) // Only its index is left.
		require.NoError(t, damage(lagging[0].Object.Key))
		s.suspect(&lagging[0], 0)
		s.inquire(ctx)
		require.Equal(t, []string{"cold-objects-damaged"}, codes(s), name)

		// The policy has lost its bucket meanwhile.
		free := topic.Cooling{FreeBelow: everything, Epoch: 1}
		_, err = w.node(func(op string, do func() error) error {
			if op == "Put" {
				return errDown
			}
			return do()
		}).step(ctx, id, free)
		require.ErrorIs(t, err, errDown, name)
		require.Equal(t, lagging, w.sealed(id), "%s: nothing is freed without a good object", name)

		sealed, err := s.step(ctx, id, free)
		require.NoError(t, err, name)
		_, err = s.pass(ctx)
		require.NoError(t, err)
		require.Empty(t, codes(s), name)
		got, err := readAll(s, sealed, 1<<20)
		require.NoError(t, err, name)
		require.True(t, same(w.recordsOf(id), got), name)
		for i := range sealed {
			require.True(t, sealed[i].Offloaded(), name)
		}
	}
}

func testFailuresDoNotPileUp(t *testing.T, w *world) {
	id := w.newLog(1, 3, 100)
	for want, refuses := range []func(op string) bool{func(string) bool { return true }, func(op string) bool { return op != "List" }} {
		s := w.node(func(op string, do func() error) error {
			if refuses(op) {
				return bucket.ErrRefused
			}
			return do()
		})
		for range 3 {
			require.ErrorIs(t, moveAll(t.Context(), s, id, 1), bucket.ErrRefused)
		}
		records, err := s.records.Scan(t.Context(), "")
		require.NoError(t, err)
		require.Len(t, records, want)
	}
	require.NoError(t, moveAll(t.Context(), w.node(nil), id, 1))
	require.True(t, w.requireReadable(id)[0].Offloaded())
}

func testDeletingInAnOutage(t *testing.T, w *world) {
	id, sealed := w.movedLog(2, 3, 100)
	var down atomic.Bool
	s := w.node(func(_ string, do func() error) error {
		if down.Load() {
			return errDown
		}
		return do()
	})
	pass := func() []string {
		_, err := s.pass(t.Context())
		require.NoError(t, err)
		return slices.Collect(maps.Keys(w.bucket.Objects()))
	}
	w.trim(id, 1)
	require.Equal(t, []string{sealed[1].Object.Key}, pass(), "an object stays for its last segment")
	down.Store(true)
	w.delete(id)
	require.Len(t, pass(), 1)
	require.Equal(t, []string{"cold-delete-failing"}, codes(s))
	down.Store(false)
	require.Empty(t, pass())
	require.Empty(t, codes(s))

	_, err := w.meta.Commit(t.Context(), nil, s.places.Put(placeKey(place), usedPlace{Place: place}))
	require.NoError(t, err)
	forgotten, err := s.audit(t.Context(), place)
	require.NoError(t, err)
	require.True(t, forgotten, "an empty place that is long out of use is no longer listed")
}
