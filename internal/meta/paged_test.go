package meta

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// evenCodec leaves odd numbers to JSON.
var evenCodec = Codec[int]{
	Compact: func(n int) []byte {
		if n%2 != 0 {
			return nil
		}
		return strconv.AppendInt([]byte{1}, int64(n), 10)
	},
	Parse: func(data []byte) (int, error) { return strconv.Atoi(string(data[1:])) },
}

func paged(t *testing.T, s *Store) *PagedTable[int] {
	t.Helper()
	table, err := NewPagedTable(patiently(t), s, "rows", evenCodec)
	require.NoError(t, err)
	return table
}

// twins returns two keys of one page, in order.
func twins(table *PagedTable[int]) (string, string) {
	seen := map[uint32]string{}
	for i := 0; ; i++ {
		key := fmt.Sprintf("key%06d", i)
		number := table.salt.pageOf(key)
		if other, ok := seen[number]; ok {
			return other, key
		}
		seen[number] = key
	}
}

func TestRowsOfOnePageHaveTheirOwnRevisions(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), patiently(t)
	table, plain := paged(t, s), NewTable[int](s, "plain")
	a, b := twins(table)
	var heard []string
	table.Watch(func(key string, old, now Item[int]) { heard = append(heard, fmt.Sprint(key, old.Value, now.Value)) })

	first, err := s.Commit(ctx, []Guard{table.At(a, 0)}, table.Put(a, 1))
	require.NoError(t, err)
	second, err := s.Commit(ctx, []Guard{table.At(a, first), table.At(b, 0)}, table.Put(b, 2))
	require.NoError(t, err)
	both := []Item[int]{{a, 1, first}, {b, 2, second}}
	require.Equal(t, both, slices.Collect(table.Walk("key")))
	require.ElementsMatch(t, both, slices.Collect(table.All()))
	require.Equal(t, both[1:], slices.Collect(table.Holding(2)))

	for _, guard := range []Guard{table.At(a, 0), table.At(a, second), plain.At("other", first)} {
		_, err = s.Commit(ctx, []Guard{guard}, table.Put(b, 4), plain.Put("other", 4))
		require.ErrorIs(t, err, ErrConflict)
	}
	_, err = plain.Fetch(ctx, "other")
	require.ErrorIs(t, err, ErrNotFound)
	_, err = s.Commit(ctx, nil, table.Put(a, 1), table.Remove(a))
	require.ErrorContains(t, err, "twice")
	_, err = s.Commit(ctx, nil, table.RemovePrefix("key"))
	require.ErrorContains(t, err, "by prefix")

	third, err := s.Commit(ctx, nil, table.Remove(a), table.Put(b, 3))
	require.NoError(t, err)
	require.Equal(t, []Item[int]{{b, 3, third}}, slices.Collect(table.Walk("")))
	require.NoError(t, table.Delete(ctx, b))
	require.Zero(t, table.Len())
	require.Equal(t, []string{a + "0 1", b + "0 2", b + "2 3", a + "1 0", b + "3 0"}, heard)
	left, _, err := s.scan(ctx, table.prefix)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestWritersOfOnePageDoNotConflict(t *testing.T) {
	t.Parallel()
	member, ctx := loneVoter(t), patiently(t)
	tables := []*PagedTable[int]{paged(t, connect(t, Options{Embedded: member})), paged(t, connect(t, Options{Embedded: member}))}
	a, b := twins(tables[0])
	const writes = 30
	var writers sync.WaitGroup
	for i, key := range []string{a, b} {
		writers.Go(func() {
			table, plain := tables[i], NewTable[int](tables[i].store, "plain")
			var revision int64
			for n := 1; n <= writes; n++ {
				var err error
				revision, err = table.store.Commit(ctx, []Guard{table.At(key, revision), plain.At(key, revision)}, table.Put(key, n), plain.Put(key, n))
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()
	for _, table := range tables {
		writers.Go(func() {
			for range writes {
				_, err := table.Update(ctx, a, addOne)
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()
	for _, table := range append(tables, paged(t, tables[0].store)) {
		got, err := values(table.Scan(ctx, ""))
		require.NoError(t, err)
		require.Equal(t, []int{3 * writes, writes}, got)
	}
}

func values(items []Item[int], err error) (all []int, _ error) {
	for _, item := range items {
		all = append(all, item.Value)
	}
	return all, err
}

func TestAnUnreadablePageOrRowIsNotTakenForAbsent(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), patiently(t)
	table := paged(t, s)
	key, _ := table.address("a")
	for _, damaged := range []string{"\x02newer", string(appendRow(nil, "a", 0, []byte("\x01x")))} {
		revision, err := s.Commit(ctx, nil, table.Put("a", 2))
		require.NoError(t, err)
		putRaw(t, s, key, damaged)
		require.ErrorContains(t, table.CatchUp(ctx), "cannot be read")
		require.True(t, hasCondition(s, "meta-unreadable"))
		item, _ := table.Get("a")
		require.Equal(t, Item[int]{"a", 2, revision}, item)
		_, err = table.Fetch(ctx, "a")
		require.ErrorContains(t, err, "cannot be read")
		require.Error(t, table.Create(ctx, "a", 4))
		putRaw(t, s, key, string(appendRow(nil, "a", 0, []byte("5"))))
		require.NoError(t, table.CatchUp(ctx))
	}
}

func TestAReloadDoesNotTakeAnUnreadableRowForAPage(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), patiently(t)
	table := paged(t, s)
	revision, err := s.Commit(ctx, nil, table.Put("a", 2))
	require.NoError(t, err)
	// This key ends as that of a's page does, and is on another.
	var lookalike string
	for fill := 'b'; lookalike == "" || table.salt.pageOf(lookalike) == table.salt.pageOf("a"); fill++ {
		lookalike = pageKey(strings.Repeat(string(fill), len(table.prefix)), table.salt.pageOf("a"))
	}
	key, _ := table.address(lookalike)
	putRaw(t, s, key, string(appendRow(nil, lookalike, 0, []byte("\x01x"))))

	// This copy has no watch, so it falls behind between its loads.
	behind := &PagedTable[int]{Table: table.Table, salt: table.salt, pages: map[uint32]page{}, decoded: map[string]Item[int]{}}
	behind.init()
	require.NoError(t, behind.load(ctx))
	require.NoError(t, NewTable[int](s, "plain").Create(ctx, "other", 1))
	require.NoError(t, behind.load(ctx))
	item, _ := behind.Get("a")
	require.Equal(t, Item[int]{"a", 2, revision}, item)
	require.NotNil(t, behind.unreadable())
}

func TestASnapshotRestoresRowsWithNewRevisions(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), patiently(t)
	table := paged(t, s)
	a, b := twins(table)
	for range 20 {
		require.NoError(t, errors.Join(table.Create(ctx, a, 0), table.Delete(ctx, a)))
	}
	require.NoError(t, errors.Join(table.Create(ctx, a, 1), table.Create(ctx, b, 2)))
	snapshot, err := s.Snapshot(ctx)
	require.NoError(t, err)

	restored := newStore(t)
	require.NoError(t, restored.Load(ctx, snapshot, func() {}))
	table = paged(t, restored)
	for want, key := range []string{a, b} {
		item, _ := table.Get(key)
		require.Equal(t, want+1, item.Value)
		require.LessOrEqual(t, item.Revision, restored.Revision())
		require.Equal(t, want+2, increment(t, table.Table, key))
	}
}

func TestWalksCrossStepsInOrder(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	table := paged(t, s)
	var keys []string
	for part := range slices.Chunk(make([]int, 2*walkStep+50), MaxGuards) {
		var ops []Op
		for range part {
			keys = append(keys, fmt.Sprintf("%c/%04d", "ab"[min(len(keys)/(2*walkStep), 1)], len(keys)))
			ops = append(ops, table.Put(keys[len(keys)-1], len(keys)))
		}
		_, err := s.Commit(patiently(t), nil, ops...)
		require.NoError(t, err)
		if len(keys) == walkStep {
			require.Len(t, slices.Collect(table.Walk("")), walkStep)
		}
	}
	for _, prefix := range []string{"", "a/", "b/", "c/"} {
		var got []string
		for item := range table.Walk(prefix) {
			got = append(got, item.Key)
			require.Equal(t, item.Key, keys[item.Value-1])
		}
		require.True(t, slices.Equal(got, slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) })), prefix)
	}
}

func FuzzPage(f *testing.F) {
	f.Add(appendRow(appendRow(nil, "a", 0, []byte("1")), "b", 7, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, again := page{9, data}, page{revision: 10}
		if p.check() != nil {
			return
		}
		for r := range p.rows() {
			again.data = appendRow(again.data, r.key, r.revision, r.value)
		}
		require.Equal(t, slices.Collect(p.rows()), slices.Collect(again.rows()))
	})
}
