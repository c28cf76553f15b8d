package tier

import (
	"context"
	"errors"
	"flag"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

var (
	seedFlag = flag.Uint64("seed", 0, "seed of the simulation; 0 draws one")
	errDown  = errors.New("connection refused")
)

// fate is what happens at one request of a node to the bucket.
type fate string

const (
	// The node dies, and the request is lost, is carried out, or is carried out once the
	// rest of the cluster has tidied up.
	lost, done, late fate = "lost", "done", "late"
	// The request is carried out, and the node hangs during an event before it goes on.
	frozen fate = "frozen"
	// The request is carried out, and the node hears of a failure.
	unanswered fate = "unanswered"
)

// event is something that another node may do at any moment.
type event string

const (
	swept, listed, deposed, overtaken event = "swept", "listed", "deposed", "overtaken"
	trimmed, deleted, repaired        event = "trimmed", "deleted", "repaired"
)

var events = []event{swept, listed, deposed, overtaken, trimmed, deleted, repaired}

// A node moves a log, frees its stores after a lag, and deletes what retention gives
// up. Each fate strikes each of its requests in turn, while the rest of the cluster
// does things at random. Every commit to the metadata lies between two requests.
func TestCrashAtEveryStep(t *testing.T) {
	t.Parallel()
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed=%d", seed)
	etcd := metatest.Start(t)
	var fates sync.WaitGroup
	defer fates.Wait()
	run := func(name string, perSegment int, f fate, during event) {
		fates.Go(func() {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t, etcd, seed+uint64(crc32.ChecksumIEEE([]byte(name))))
				foreign := w.addForeign()
				step := 0
				for ; w.simulate(f, during, step, perSegment); step++ {
					w.requireOnly(foreign)
				}
				require.Greater(t, step, 8)
			})
		})
	}
	for _, f := range []fate{lost, done, late, unanswered} {
		run(string(f), 2, f, "")
		run(string(f)+" in parts", 10, f, "")
	}
	run("frozen in parts", 10, frozen, deposed)
	for _, e := range events {
		run("frozen and "+string(e), 2, frozen, e)
	}
}

// addForeign puts things in the bucket that are not the cluster's, and returns their keys.
func (w *world) addForeign() []string {
	name := "0000000000000001/0000000000000000-0000000000000000"
	keys := []string{"notes.txt", "p/longhaul-00000000000000c2/" + name, "p/longhaul-" + clusterID + "/readme", "p/longhaul-" + clusterID + "/x/" + name}
	for _, key := range keys {
		require.NoError(w.t, w.bucket.Put(w.t.Context(), key, []byte("theirs")))
		_, err := w.bucket.Begin(w.t.Context(), key)
		require.NoError(w.t, err)
	}
	return keys
}

// simulate reports whether the node got as far as the step.
func (w *world) simulate(f fate, during event, step, perSegment int) (struck bool) {
	t, id := w.t, w.newLog(2, perSegment, 1000)
	ctx, die := context.WithCancel(t.Context())
	defer die()
	var delayed func() error
	requests := 0
	victim := w.node(func(_ string, do func() error) error {
		if requests++; requests-1 != step {
			return do()
		}
		switch struck = true; f {
		case frozen:
			defer w.happen(during, id)
			return do()
		case unanswered:
			return errors.Join(do(), errDown)
		case done:
			_ = do() // Nobody hears the answer.
		case late:
			delayed = do
		}
		die()
		return errDown
	})
	// The victim's errors are beside the point. What it leaves behind is checked.
	_, _ = victim.step(ctx, id, topic.Cooling{MoveBelow: everything, To: place, Lag: perSegment == 2, Epoch: 1})
	w.requireReadable(id)
	_ = moveAll(ctx, victim, id, 1)
	w.requireReadable(id)
	if ctx.Err() == nil && !struck {
		w.trim(id, 2)
		_ = victim.sweep(ctx, id)
	}

	for range 2 {
		w.happen(events[w.random.IntN(len(events))], id)
	}
	if head, _ := w.catalog.Logs().Head(id); !head.Deleted {
		w.swap(id, 9, nil)
		require.NoError(t, moveAll(t.Context(), w.node(nil), id, 9))
	}
	require.NoError(t, w.node(nil).sweep(t.Context(), 0))
	if delayed != nil {
		_ = delayed() // Its upload may have been aborted.
	}
	w.audit()
	needed := map[string]bool{}
	for _, s := range w.requireReadable(id) {
		require.True(t, s.Offloaded(), "step %d", step)
		needed[s.Object.Key] = true
	}
	objects := w.bucket.Objects()
	maps.DeleteFunc(objects, func(key string, _ []byte) bool { return !strings.Contains(key, id.String()) })
	require.ElementsMatch(t, slices.Collect(maps.Keys(needed)), slices.Collect(maps.Keys(objects)), "step %d", step)

	w.delete(id)
	require.NoError(t, w.node(nil).sweep(t.Context(), 0))
	return struck
}

func (w *world) happen(e event, id segment.LogID) {
	t, logs := w.t, w.catalog.Logs()
	switch head, _ := logs.Head(id); {
	case e == swept:
		require.NoError(t, w.node(nil).sweep(t.Context(), 0))
	case e == listed:
		w.audit()
	case head.Deleted:
	case e == deposed:
		w.swap(id, head.Epoch+1, nil)
		w.happen(swept, id)
	case e == overtaken:
		require.NoError(t, moveAll(t.Context(), w.node(nil), id, head.Epoch))
	case e == trimmed:
		w.trim(id, 1)
	case e == deleted:
		w.delete(id)
		w.happen(swept, id)
	case e == repaired:
		all, err := logs.ListedOf(t.Context(), id)
		require.NoError(t, err)
		if len(all) > 0 && !all[0].Offloaded() {
			all[0].Ensemble = append(all[0].Ensemble, log.Member{Store: "b"})
			require.NoError(t, logs.Amend(t.Context(), all[0]))
		}
	}
	w.requireReadable(id)
}

func (w *world) audit() {
	s := w.node(nil)
	_, err := s.audit(w.t.Context(), place)
	require.NoError(w.t, err)
	require.Empty(w.t, s.suspects)
}

// requireReadable checks that each segment has a store or an object, and that an
// object has its very records.
func (w *world) requireReadable(id segment.LogID) []log.Segment {
	sealed := w.sealed(id)
	for i, s := range sealed {
		if s.Object == nil {
			require.NotEmpty(w.t, s.Ensemble)
			continue
		}
		records, err := readAll(w.node(nil), sealed[i:i+1], 1<<20)
		require.NoError(w.t, err)
		require.Equal(w.t, w.recordsOf(id)[s.First:s.End.Position], records)
	}
	return sealed
}

func (w *world) requireOnly(keys []string) {
	require.ElementsMatch(w.t, keys, slices.Collect(maps.Keys(w.bucket.Objects())))
	uploads, err := w.bucket.Uploads(w.t.Context(), "")
	require.NoError(w.t, err)
	var unfinished []string
	for _, u := range uploads {
		unfinished = append(unfinished, u.Key)
	}
	require.ElementsMatch(w.t, keys, unfinished)
	records, err := w.node(nil).records.Scan(w.t.Context(), "")
	require.NoError(w.t, err)
	require.Empty(w.t, records)
}
