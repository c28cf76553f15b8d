package topic

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/vfs/memfs"
)

const (
	orders  names.Topic = "persistent://public/default/orders"
	patient             = 20 * time.Second
)

// rig is a real etcd and a real store, on which brokers come and go.
type rig struct {
	t       *testing.T
	catalog *catalog.Catalog
	store   *store.Store
	full    atomic.Bool
	// regions is how many the namespace asks for; the rig has one.
	regions atomic.Int32

	mu     sync.Mutex
	living map[string]bool
	// While paused, appends wait in held.
	paused bool
	held   []func()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, living: map[string]bool{}}
	var err error
	r.catalog, err = catalog.Open(t.Context(), metatest.New(t), "east")
	require.NoError(t, err)
	r.store, err = store.Open(store.Options{Dir: "store", FS: memfs.New(1 << 30)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.store.Close()) })
	return r
}

func (r *rig) broker(node string, configure ...func(*Options)) *Broker {
	r.setLiving(node, true)
	options := Options{
		Node: node, Catalog: r.catalog, Cluster: clusterView{r, node}, Stores: r, Memory: 64 << 20,
		Logger: slog.New(slog.NewTextHandler(r.t.Output(), nil)),
	}
	for _, change := range configure {
		change(&options)
	}
	b := NewBroker(options)
	r.t.Cleanup(func() {
		r.resume()
		require.NoError(r.t, b.Close(context.Background()))
	})
	return b
}

// takeOver declares every broker dead and opens the topic on a new one, with no
// help from the old owner.
func (r *rig) takeOver(node string, configure ...func(*Options)) *Topic {
	r.mu.Lock()
	clear(r.living)
	r.mu.Unlock()
	topic, err := r.broker(node, configure...).Open(r.t.Context(), orders, true)
	require.NoError(r.t, err)
	return topic
}

func (r *rig) setLiving(node string, living bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.living[node] = living
}

func (r *rig) pause() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused = true
}

func (r *rig) resume() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, send := range r.held {
		send()
	}
	r.paused, r.held = false, nil
}

func (r *rig) Append(_ segment.StoreID, request segment.Append, acker segment.Acker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if send := func() { r.store.Append(request, acker) }; r.paused {
		r.held = append(r.held, send)
	} else {
		send()
	}
}

func (r *rig) Fence(_ segment.StoreID, id segment.ID, epoch uint32, done func(segment.Fenced, error)) {
	r.store.Fence(id, epoch, done)
}

func (r *rig) Read(_ segment.StoreID, request segment.Read, done func([]segment.Record, error)) {
	go func() { done(r.store.Read(request)) }()
}

func (r *rig) Distance(segment.StoreID) time.Duration { return 0 }

// clusterView is the cluster as one broker sees it.
type clusterView struct {
	*rig
	self string
}

func (v clusterView) Broker(node string) (Location, Presence) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.living[node] {
		return Location{Node: node}, Present
	}
	return Location{Node: node}, Absent
}

func (v clusterView) Choose(names.Topic) (Location, error) { return Location{Node: v.self}, nil }
func (v clusterView) Accepting() bool                      { return true }
func (v clusterView) MayOwn(names.Topic) bool              { return true }
func (v clusterView) Placement(names.Topic) Placement      { return v }
func (v clusterView) AnyFull() bool                        { return v.full.Load() }
func (v clusterView) Full() bool                           { return v.full.Load() }
func (v clusterView) Isolated() bool                       { return false }
func (v clusterView) Reachable(segment.StoreID) bool       { return true }
func (v clusterView) Suits(*log.Segment) bool              { return true }

func (v clusterView) Required() log.Rule { return log.Rule{Regions: int(v.regions.Load())} }

func (v clusterView) Place(avoid []segment.StoreID) (log.Rule, []log.Member, error) {
	if len(avoid) > 0 || v.regions.Load() > 1 {
		return log.Rule{}, nil, segment.ErrFailed
	}
	return log.Rule{Acks: 1, Regions: 1}, []log.Member{{Store: v.store.ID()}}, nil
}

func data(payload string) []byte {
	b := append(make([]byte, entry.HeaderSize), payload...)
	b[0], b[1] = 0x0e, 0x01
	binary.BigEndian.PutUint32(b[2:], crc32.Checksum(b[6:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func send(sequence uint64, payload string) Send {
	return Send{Data: data(payload), Messages: 1, Sequence: sequence}
}

// client is a producer and all that it was told.
type client struct {
	*Producer
	t        *testing.T
	receipts chan Receipt
	detached chan error
	grants   chan Grant
}

func attach(t *testing.T, topic *Topic, name string) *client {
	t.Helper()
	return attachAs(t, topic, ProducerInfo{Name: name})
}

func attachAs(t *testing.T, topic *Topic, info ProducerInfo) *client {
	t.Helper()
	c := &client{t: t, receipts: make(chan Receipt, 1<<16), detached: make(chan error, 1), grants: make(chan Grant, 2)}
	var err error
	c.Producer, err = topic.AttachProducer(info, c)
	require.NoError(t, err)
	return c
}

func (c *client) Receipts(receipts []Receipt) {
	for _, r := range receipts {
		c.receipts <- r
	}
}

func (c *client) Granted(grant Grant) {
	if c.grants != nil {
		c.grants <- grant
	}
}

func (c *client) Detached(reason error) { c.detached <- reason }

// publish returns the offsets in the receipts.
func (c *client) publish(sends ...Send) []uint64 {
	c.t.Helper()
	c.Publish(sends)
	offsets := make([]uint64, len(sends))
	for i := range sends {
		r := receive(c.t, c.receipts)
		require.Equal(c.t, sends[i].Sequence, r.Sequence)
		offsets[i] = r.Offset
	}
	return offsets
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patient):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func payloads(t *testing.T, topic *Topic) []string {
	t.Helper()
	var all []string
	for from, end := topic.Bounds(); from < end; {
		entries, err := topic.Read(t.Context(), from, 1<<20, nil)
		require.NoError(t, err)
		for _, e := range entries {
			require.Equal(t, from, e.Offset)
			if from++; !e.Hidden {
				all = append(all, string(entry.Payload(e.Data)))
			}
		}
	}
	return all
}
