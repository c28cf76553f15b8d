package meta

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A cache hears of one history by its watch, by reloads, and in any order from
// commits and fetches. No key may go back in time, and it must end up right.
func TestCacheNeverGoesBack(t *testing.T) {
	random := seeded(t)
	keys := []string{"a", "ab", "abc", "b"}
	for range 500 {
		const last = 20
		states := []map[string]int64{{}} // by revision: when each key was put
		commits, events := make([]change, last+1), make([][]change, last+1)
		put := func(key string, revision int64) change {
			return change{opPut, key, fmt.Append(nil, revision), revision}
		}
		for r := int64(1); r <= last; r++ {
			state, key := maps.Clone(states[r-1]), keys[random.IntN(len(keys))]
			commits[r] = change{kind: opKind(1 + random.IntN(3)), key: key, revision: r}
			if commits[r].kind == opPut {
				commits[r], state[key] = put(key, r), r
				events[r] = commits[r : r+1]
			}
			for _, k := range keys {
				if state[k] != 0 && (commits[r].kind == opRemove && k == key || commits[r].kind == opRemovePrefix && strings.HasPrefix(k, key)) {
					delete(state, k)
					events[r] = append(events[r], change{kind: opRemove, key: k, revision: r})
				}
			}
			states = append(states, state)
		}

		table, mirror := newCachedTable(&Table[int64]{}), map[string]int64{}
		table.Watch(func(key string, old, now Item[int64]) {
			require.Equal(t, mirror[key], old.Revision)
			mirror[key] = now.Revision
		})
		floor := map[string]int64{} // each key must be as of this revision or later
		for table.position() < last {
			r, key := 1+random.Int64N(last), keys[random.IntN(len(keys))]
			switch random.IntN(8) {
			case 0, 1:
				table.apply(commits[r:r+1], 0)
				floor[commits[r].key] = max(floor[commits[r].key], r)
			case 2, 3:
				fetched := change{kind: opRemove, key: key, revision: r}
				if states[r][key] != 0 {
					fetched = put(key, states[r][key])
				}
				table.apply([]change{fetched}, 0)
				floor[key] = max(floor[key], r)
			case 4:
				r = min(r, table.position()+3)
				var all []change
				for k, revision := range states[r] {
					all = append(all, put(k, revision))
				}
				table.replace(all, r)
			default:
				table.apply(events[table.position()+1], table.position()+1)
			}
			for _, k := range keys {
				item, _ := table.Get(k)
				from := max(floor[k], table.position())
				i := slices.IndexFunc(states[from:], func(state map[string]int64) bool { return state[k] == item.Revision })
				require.GreaterOrEqual(t, i, 0, "%s went back to %d", k, item.Revision)
				floor[k] = from + int64(i)
				require.Equal(t, item.Revision, mirror[k])
			}
		}
		require.Empty(t, table.removed)
		require.Empty(t, table.removedPrefixes)
	}
}

func TestCacheReloadsAfterCompaction(t *testing.T) {
	e, ctx := loneVoter(t), patiently(t)
	s := connect(t, Options{Embedded: e})
	table := NewTable[int](s, "n")
	_, err := s.Commit(ctx, nil, table.Put("kept", 1), table.Put("changed", 1), table.Put("gone", 1))
	require.NoError(t, err)
	behind := newCachedTable(table)
	require.NoError(t, behind.load(ctx))
	seen := make(chan string, 10)
	behind.Watch(func(key string, old, now Item[int]) { seen <- fmt.Sprint(key, " ", old.Value, now.Value) })
	behind.Watch(func(string, Item[int], Item[int]) { t.Error("called after stop") })()

	require.NoError(t, table.Delete(ctx, "gone"))
	increment(t, table, "changed")
	err = e.compact(s.Revision())
	require.NoError(t, err)
	s.spawn(func() { s.follow(table.prefix, behind) })
	require.Equal(t, "changed 1 2", <-seen)
	require.Equal(t, "gone 1 0", <-seen)
	increment(t, table, "new")
	require.Equal(t, "new 0 1", <-seen)
}

func TestQuietCacheForgetsMisses(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	table := cached(t, s, "n")
	increment(t, NewTable[int](s, "other"), "k")
	_, err := table.Fetch(patiently(t), "absent")
	require.ErrorIs(t, err, ErrNotFound)
	eventually(t, func() bool {
		table.applying.Lock()
		defer table.applying.Unlock()
		return len(table.removed) == 0
	})
}

func TestProgressOfOldEtcdIsNotTrusted(t *testing.T) {
	for version, want := range map[string]bool{"": false, "3.4.16": false, "3.5.12": false, "3.5.13": true, "3.7.4": true} {
		require.Equal(t, want, ordersProgress(version), version)
	}
}

func TestUnreadableValueIsNotTakenForAbsent(t *testing.T) {
	s := newStore(t)
	table := cached(t, s, "n")
	increment(t, table.Table, "k")
	putRaw(t, s, table.prefix+"k", "{")
	eventually(t, func() bool { return hasCondition(s, "meta-unreadable") })
	awaitValue(t, table, "k", 1)
	_, err := table.Update(patiently(t), "k", addOne)
	require.ErrorContains(t, err, "cannot be read")
	_, err = NewCachedTable[int](patiently(t), s, "n")
	require.ErrorContains(t, err, "cannot be read")

	require.NoError(t, table.Delete(patiently(t), "k"))
	require.False(t, hasCondition(s, "meta-unreadable"))
}
