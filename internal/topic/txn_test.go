package topic

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func txnOf(n int) entry.Txn { return entry.Txn{Coordinator: uint64(n % 3), Sequence: uint64(n)} }

func sendIn(id entry.Txn, payload string) Send {
	s := send(0, payload)
	s.Txn = id
	return s
}

func begin(t *testing.T, topic *Topic, n int) entry.Txn {
	t.Helper()
	require.NoError(t, topic.JoinTxn(t.Context(), txnOf(n), time.UnixMilli(int64(n))))
	return txnOf(n)
}

func checkpointNow(t *testing.T, topic *Topic) {
	require.NoError(t, topic.await(t.Context(), topic.checkpoint))
}

// Each step is checked against a list of what was sent, both at the owner and in
// a copy that has only the records and Visibility.
func TestReadersSeeExactlyWhatIsDecided(t *testing.T) {
	r := newRig(t)
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	topic := r.takeOver("0")
	p := attach(t, topic, "p")
	var sent []Send
	var open []entry.Txn
	aborted := map[entry.Txn]bool{}
	var copied Aborted
	var version uint64
	for step := 1; step <= 300; step++ {
		switch n := random.IntN(20); {
		case n < 4:
			open = append(open, begin(t, topic, step))
		case n < 9 && len(open) > 0:
			i := random.IntN(len(open))
			aborted[open[i]] = random.IntN(2) == 0
			require.NoError(t, topic.EndTxn(t.Context(), open[i], !aborted[open[i]]))
			require.NoError(t, topic.EndTxn(t.Context(), open[i], aborted[open[i]]), "the first decision stands")
			open = slices.Delete(open, i, i+1)
		case n == 9:
			checkpointNow(t, topic)
		case n == 10:
			topic, version = r.takeOver(fmt.Sprint(step)), 0
			p = attach(t, topic, "p")
		default:
			from, choice := len(sent), append([]entry.Txn{{}}, open...)
			for range 1 + random.IntN(4) {
				sent = append(sent, sendIn(choice[random.IntN(len(choice))], fmt.Sprint(len(sent))))
			}
			p.publish(sent[from:]...)
		}

		var want []string
		var mark Mark
		for _, s := range sent {
			if slices.Contains(open, s.Txn) {
				break
			}
			if mark = mark.Add(s.Data); !aborted[s.Txn] {
				want = append(want, string(s.Data[entry.HeaderSize:]))
			}
		}
		require.Equal(t, want, payloads(t, topic), "step %d", step)
		require.Len(t, topic.OpenTxns(), len(open))
		require.EqualValues(t, len(sent), topic.Written())
		published, end := topic.Published()
		require.Equal(t, [2]uint64{mark.Next, mark.Next}, [2]uint64{published, end})
		marks, err := topic.Marks(t.Context())
		require.NoError(t, err)
		require.Equal(t, mark, marks[topic.Origin()], "links must not learn of undecided entries")

		var v Visibility
		v, version = topic.Visibility(version)
		require.NoError(t, copied.Apply(v.Aborted))
		require.Equal(t, end, v.End)
		if end == 0 {
			continue
		}
		from := random.Uint64N(end)
		records, err := topic.Records(t.Context(), log.Query{From: from, ByOffset: true, MaxBytes: 1 << 20})
		require.NoError(t, err)
		entries, err := copied.Unpack(nil, records, from, 1<<20)
		require.NoError(t, err)
		entries = slices.DeleteFunc(entries, func(e entry.Entry) bool { return e.Offset >= end })
		runs, err := topic.ReadRuns(t.Context(), from, 1<<20)
		require.NoError(t, err)
		for _, e := range append(entries, runs[0].Entries...) {
			require.Less(t, e.Offset, end)
			require.Equal(t, aborted[sent[e.Offset].Txn], e.Hidden)
		}
	}
}

func TestACommitShowsOnlyOnceItIsConfirmed(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	id := begin(t, topic, 1)
	attach(t, topic, "p").publish(sendIn(id, "in"), send(1, "behind"))
	require.Equal(t, []OpenTxn{{ID: id, Deadline: time.UnixMilli(1), Sent: true}}, topic.OpenTxns())
	r.pause()
	ended := make(chan error, 1)
	go func() { ended <- topic.EndTxn(t.Context(), id, true) }()
	require.Eventually(t, func() bool { return len(topic.OpenTxns()) == 0 }, patient, time.Millisecond)
	require.Empty(t, payloads(t, topic))
	r.resume()
	require.NoError(t, receive(t, ended))
	require.Equal(t, []string{"in", "behind"}, payloads(t, topic))
}

func TestLateJoinsAndSends(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	p := attachAs(t, topic, ProducerInfo{Name: "p", SkipsRefused: true})
	committed, aborted := begin(t, topic, 1), begin(t, topic, 2)
	p.publish(sendIn(committed, "kept"), sendIn(aborted, "dropped"))
	require.NoError(t, topic.EndTxn(t.Context(), committed, true))
	require.NoError(t, topic.EndTxn(t.Context(), aborted, false))
	for _, id := range []entry.Txn{committed, aborted, txnOf(3)} {
		p.Publish([]Send{sendIn(id, "late")})
		require.ErrorIs(t, receive(t, p.receipts).Refusal, ErrNotAllowed)
	}
	require.ErrorIs(t, topic.JoinTxn(t.Context(), aborted, time.Now()), ErrNotAllowed)

	p.publish(sendIn(begin(t, topic, 1), "after a late join"))
	require.NoError(t, topic.EndTxn(t.Context(), committed, false))
	require.Equal(t, []string{"kept"}, payloads(t, r.takeOver("b")))
}

func TestAnIDThatLingersAfterACommitIsPlain(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	for n, commit := range []bool{true, false} {
		id := begin(t, topic, n+1)
		attach(t, topic, "p").publish(sendIn(id, "inside"))
		require.NoError(t, topic.EndTxn(t.Context(), id, commit))
		checkpointNow(t, topic)
		topic = r.takeOver(fmt.Sprint(n))
		p, later := attachAs(t, topic, ProducerInfo{Name: "p", SkipsRefused: true}), sendIn(id, "later")
		later.Flags = TxnMayLinger
		p.publish(later)
		p.Abandon()
	}
	require.Equal(t, []string{"inside", "later"}, payloads(t, topic))
}

func TestTrimmedAbortsStayHidden(t *testing.T) {
	var s txnState
	for n := 1; n <= 1000; n++ {
		x := s.join(txnOf(n), 0)
		s.hold(x, uint64(10*n), Mark{})
		s.end(x, false, uint64(10*n+5))
	}
	require.Less(t, len(s.appendTo(nil)), 5*1000)
	for _, start := range []uint64{5005, 20_000} {
		s.aborted.Trim(start)
		var restored txnState
		d := varint.Decoder{Rest: s.appendTo(nil)}
		restored.restore(&d)
		require.NoError(t, d.Err)
		require.Equal(t, max(0, 1000-int(start/10)), restored.aborted.Len())
		require.NotZero(t, restored.aborts, "a new copy must be told")
		for n := 1; n <= 1000; n++ {
			require.True(t, restored.aborted.hides(txnOf(n), uint64(10*n)))
		}
		require.False(t, restored.aborted.hides(entry.Txn{}, 10))
		require.False(t, restored.aborted.hides(txnOf(2000), start))
	}
}

func TestTermination(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	p, id := attach(t, topic, "p"), begin(t, topic, 1)
	r.pause()
	p.Publish([]Send{send(0, "plain"), sendIn(id, "undecided")})
	ends := make(chan uint64, 1)
	go func() {
		if end, err := topic.Terminate(t.Context()); err == nil {
			ends <- end
		}
	}()
	require.Eventually(t, p.Producer.detached.Load, patient, time.Millisecond)
	p.Publish([]Send{send(2, "too late")})
	r.resume()
	require.EqualValues(t, 2, receive(t, ends))
	require.ErrorIs(t, receive(t, p.detached), ErrTerminated)
	require.Len(t, p.receipts, 2, "what was stored is answered first")
	require.False(t, topic.Terminated(), "the end can still move")

	topic = r.takeOver("b")
	_, err := topic.AttachProducer(ProducerInfo{Name: "q"}, p)
	require.ErrorIs(t, err, ErrTerminated)
	run := Run{Origin: Origin{Cluster: "west"}, Entries: []entry.Entry{{Messages: 1, Data: data("copy")}}}
	require.ErrorIs(t, topic.AppendRun(t.Context(), run, nil), ErrTerminated)
	require.NoError(t, topic.EndTxn(t.Context(), id, true))
	require.True(t, topic.Terminated())
	checkpointNow(t, topic)

	topic = r.takeOver("c")
	v, _ := topic.Visibility(0)
	require.Equal(t, Visibility{End: 2, Terminated: true}, v)
	require.Equal(t, "plain undecided", strings.Join(payloads(t, topic), " "))
}
