package remote

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// callTimeout ends a call to a node that answers probes while its disk hangs.
const callTimeout = 30 * time.Second

var errNoSuchStore = errors.New("the store is not part of the cluster")

// Stores reaches every store of the cluster: this node's own directly, and the
// others over the network. It implements log.Stores.
type Stores struct {
	// MaxBehind bounds the bytes that wait for a store which is slower than the quorum.
	// Past it the stream is given up, and the logs leave the store behind. It may be
	// changed before the first append.
	MaxBehind int

	nodes *netmap.Map
	// local is nil, and localID empty, on a node without the store role.
	local   *store.Store
	localID segment.StoreID
	class   transport.Class

	ctx  context.Context
	stop context.CancelFunc

	mu        sync.RWMutex
	pipelines map[segment.StoreID]*pipeline

	fenceMu sync.Mutex
	fences  map[segment.StoreID]*fenceQueue
}

// New returns a client whose reads have the given class of service.
func New(nodes *netmap.Map, local *store.Store, class transport.Class) *Stores {
	s := &Stores{
		MaxBehind: 256 << 20, nodes: nodes, local: local, class: class,
		pipelines: map[segment.StoreID]*pipeline{}, fences: map[segment.StoreID]*fenceQueue{},
	}
	if local != nil {
		s.localID = local.ID()
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close fails all that is under way.
func (s *Stores) Close() { s.stop() }

// Append implements log.Stores.
func (s *Stores) Append(id segment.StoreID, request segment.Append, acker segment.Acker) {
	if id == s.localID {
		s.local.Append(request, acker)
		return
	}
	s.mu.RLock()
	p := s.pipelines[id]
	s.mu.RUnlock()
	if p == nil {
		p = s.newPipeline(id)
	}
	p.enqueue(request, acker)
}

func (s *Stores) newPipeline(id segment.StoreID) *pipeline {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pipelines[id]
	if p == nil {
		p = &pipeline{nodes: s.nodes, store: id, maxBehind: s.MaxBehind, wake: make(chan struct{}, 1), flights: map[segment.ID]flight{}}
		s.pipelines[id] = p
		go p.run(s.ctx)
	}
	return p
}

// Read implements log.Stores.
func (s *Stores) Read(target segment.StoreID, query segment.Read, done func([]segment.Record, error)) {
	go func() {
		if target == s.localID {
			done(s.local.Read(query))
		} else {
			done(s.readRemote(target, query))
		}
	}()
}

func (s *Stores) readRemote(target segment.StoreID, query segment.Read) ([]segment.Record, error) {
	d := s.call(target, readService, s.class,
		varint.Append(appendID(nil, query.Segment), query.From, flag(query.ByOffset), query.Below, uint64(max(query.MaxBytes, 0))))
	records := new(segment.Coder).ReadRecords(&d)
	if len(records) == 0 {
		d.Fail()
	}
	return records, d.Err
}

// call returns a decoder of the answer, or one that holds the error.
func (s *Stores) call(target segment.StoreID, service string, class transport.Class, request []byte) varint.Decoder {
	node := s.nodes.View().Store(target)
	if node == nil {
		return varint.Decoder{Err: errNoSuchStore}
	}
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	answer, err := s.nodes.Call(ctx, node, service, class, varint.AppendBlob(nil, target), request)
	if err != nil {
		return varint.Decoder{Err: fmt.Errorf("node %s: %w", node.Name, storeErrors.Import(err))}
	}
	return varint.Decoder{Rest: answer}
}

// Distance implements log.Stores.
func (s *Stores) Distance(id segment.StoreID) time.Duration {
	v := s.nodes.View()
	switch node := v.Store(id); {
	case node == nil || node.Silent:
		return time.Hour
	case node.Presence != netmap.Present:
		return time.Minute
	default:
		return node.RoundTrip
	}
}
