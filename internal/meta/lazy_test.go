package meta

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALazyTableMissesNoCommitOfAnotherStore(t *testing.T) {
	t.Parallel()
	ctx, member := patiently(t), loneVoter(t)
	writer, reader := connect(t, Options{Embedded: member}), connect(t, Options{Embedded: member})
	written, table := NewTable[int](writer, "lazy"), NewLazyTable(reader, "lazy", Codec[int]{})
	all := func() (list []int, err error) {
		items, err := table.All(ctx)
		for _, item := range items {
			list = append(list, item.Value)
		}
		return list, err
	}
	require.NoError(t, written.Create(ctx, "0", 0))
	require.Empty(t, reader.cachesOf(table.prefix), "nothing is cached until it is asked for")
	for i := 1; i < 9; i++ {
		require.NoError(t, written.Create(ctx, strconv.Itoa(i), i))
		list, err := all()
		require.NoError(t, err)
		require.Equal(t, []int{i - 1, i}, list)
		require.NoError(t, written.Delete(ctx, strconv.Itoa(i-1)))
	}

	// A store frees what is not listed, so a value that cannot be read must fail the list.
	putRaw(t, writer, table.prefix+"new", "{")
	_, err := all()
	require.ErrorContains(t, err, "cannot be read")
	late := NewLazyTable(writer, "lazy", Codec[int]{})
	_, err = late.All(ctx)
	require.ErrorContains(t, err, "cannot be read")

	putRaw(t, writer, table.prefix+"new", "9")
	for _, table = range []*LazyTable[int]{table, late} {
		list, err := all()
		require.NoError(t, err)
		require.Equal(t, []int{8, 9}, list)
	}
}

func TestSyncDoesNotWaitForALazyTable(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), patiently(t)
	// This is the state during a load, which may yet fail and never follow the table.
	table := NewLazyTable(s, "lazy", Codec[int]{})
	s.mu.Lock()
	s.caches[table.prefix] = []cache{table.cache}
	s.mu.Unlock()
	require.NoError(t, s.Sync(ctx))
}

func TestALargeLoadAppliesEveryItemAndRemoval(t *testing.T) {
	table := newCachedTable(&Table[int]{})
	table.apply([]change{{opPut, "gone", []byte("1"), 1}, {kind: opRemove, key: "0", revision: 4}}, 0)
	all := make([]change, 2*loadStep+5)
	for i := range all {
		all[i] = change{opPut, strconv.Itoa(i), []byte("2"), 2}
	}
	table.replace(all, 3)
	require.Equal(t, len(all)-1, table.Len())
	for _, key := range []string{"gone", "0"} {
		_, found := table.Get(key)
		require.False(t, found, key)
	}
}
