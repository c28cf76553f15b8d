package remote

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// maxRead caps what one read asks for, and maxReading what all of them do.
	maxRead    = 8 << 20
	maxReading = 64 << 20
)

// Serve offers a store to the other nodes of its cluster.
func Serve(endpoint *transport.Endpoint, local *store.Store) {
	s := &server{store: local, reading: semaphore.NewWeighted(maxReading)}
	endpoint.Register(appendService, transport.Service{Accept: s.appends})
	endpoint.Register(fenceService, transport.Service{Accept: transport.Calls(s.fence)})
	endpoint.Register(readService, transport.Service{Accept: transport.CallsInParts(s.read)})
	endpoint.Register(listService, transport.Service{Accept: transport.Calls(s.list)})
}

type server struct {
	store   *store.Store
	reading *semaphore.Weighted
}

func (s *server) check(id []byte) error {
	if segment.StoreID(id) != s.store.ID() {
		return fmt.Errorf("this is store %s, not %.40s: its directory was replaced", s.store.ID(), id)
	}
	return nil
}

func (s *server) appends(stream *transport.Stream) {
	if err := s.check(stream.Header()); err != nil {
		stream.Close(err)
		return
	}
	acks := &acks{ready: make(chan struct{}, 1)}
	var coder segment.Coder
	closed := make(chan struct{})
	stream.Handle(transport.Handler{
		Message: func(m transport.Message) error { return s.appendAll(m, &coder, acks) },
		Closed:  func(error) { close(closed) },
	})
	var batch []byte
	for {
		select {
		case <-closed:
			return
		case <-acks.ready:
		}
		if batch = acks.take(batch[:0]); len(batch) > 0 && stream.Send(context.Background(), batch) != nil {
			return
		}
	}
}

// appendAll hands a message's appends to the store. Their bodies stay in the
// message, which is released when the store has answered the last of them. That
// also gives the sender its credit back at the pace of the disk.
func (s *server) appendAll(m transport.Message, coder *segment.Coder, acks *acks) error {
	d := varint.Decoder{Rest: m.Data}
	request := coder.ReadRequest(&d)
	if d.Err != nil {
		m.Release()
		return d.Err
	}
	for len(d.Rest) > 0 {
		next := coder.ReadRequest(&d)
		if d.Err != nil {
			break
		}
		s.store.Append(request, acks)
		request = next
	}
	s.store.Append(request, &lastAck{acks, m})
	return d.Err
}

// acks gathers a store's answers to one stream.
type acks struct {
	ready chan struct{}
	mu    sync.Mutex
	batch []byte
}

func (a *acks) Acked(_ segment.StoreID, id segment.ID, end uint64, err error) {
	a.mu.Lock()
	first := len(a.batch) == 0
	a.batch = appendAck(a.batch, id, end, err)
	a.mu.Unlock()
	if first {
		alarm.Wake(a.ready)
	}
}

func (a *acks) take(spare []byte) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	batch := a.batch
	a.batch = spare
	return batch
}

type lastAck struct {
	*acks
	message transport.Message
}

func (l *lastAck) Acked(store segment.StoreID, id segment.ID, end uint64, err error) {
	l.acks.Acked(store, id, end, err)
	l.message.Release()
}

func (s *server) read(ctx context.Context, _ *transport.Session, request []byte) ([][]byte, error) {
	d := varint.Decoder{Rest: request}
	target := d.Blob()
	query := segment.Read{Segment: readID(&d), From: d.Number(), ByOffset: d.Number() != 0, Below: d.Number(), MaxBytes: int(min(d.Number(), maxRead))}
	if d.Err != nil {
		return nil, d.Err
	} else if err := s.check(target); err != nil {
		return nil, err
	}
	if err := s.reading.Acquire(ctx, int64(query.MaxBytes)); err != nil {
		return nil, err
	}
	defer s.reading.Release(int64(query.MaxBytes))
	records, err := s.store.Read(query)
	if err != nil {
		return nil, storeErrors.Export(err)
	}
	return segment.Parts(records), nil
}
