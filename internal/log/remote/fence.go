package remote

import (
	"context"
	"slices"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// fenceCalls is how many calls with fences one store has to answer at a time.
	// The fences that come meanwhile share the next, up to fencesPerCall.
	fenceCalls    = 4
	fencesPerCall = 4096
)

type fence struct {
	id    segment.ID
	epoch uint32
	done  func(segment.Fenced, error)
}

// fenceQueue has the fences that wait for one store.
type fenceQueue struct {
	waiting []fence
	callers int
}

// Fence implements log.Stores.
func (s *Stores) Fence(target segment.StoreID, id segment.ID, epoch uint32, done func(segment.Fenced, error)) {
	if target == s.localID {
		s.local.Fence(id, epoch, done)
		return
	}
	s.fenceMu.Lock()
	defer s.fenceMu.Unlock()
	q := s.fences[target]
	if q == nil {
		q = &fenceQueue{}
		s.fences[target] = q
	}
	if q.waiting = append(q.waiting, fence{id, epoch, done}); q.callers < fenceCalls {
		q.callers++
		go func() {
			for batch := s.takeFences(target); len(batch) > 0; batch = s.takeFences(target) {
				s.sendFences(target, batch)
			}
		}()
	}
}

// takeFences retires its caller if none is waiting.
func (s *Stores) takeFences(target segment.StoreID) []fence {
	s.fenceMu.Lock()
	defer s.fenceMu.Unlock()
	q := s.fences[target]
	n := min(len(q.waiting), fencesPerCall)
	batch := q.waiting[:n]
	if q.waiting = q.waiting[n:]; n == 0 {
		if q.callers--; q.callers == 0 {
			delete(s.fences, target)
		}
	}
	return batch
}

func (s *Stores) sendFences(target segment.StoreID, batch []fence) {
	var request []byte
	for _, f := range batch {
		request = varint.Append(appendID(request, f.id), uint64(f.epoch))
	}
	d := s.call(target, fenceService, transport.Control, request)
	for _, f := range batch {
		f.done(readFenced(&d))
	}
}

func (s *server) fence(_ context.Context, _ *transport.Session, request []byte) ([]byte, error) {
	d := varint.Decoder{Rest: request}
	target := d.Blob()
	var batch []fence
	for len(d.Rest) > 0 && len(batch) < fencesPerCall {
		batch = append(batch, fence{id: readID(&d), epoch: uint32(d.Number())})
	}
	if len(d.Rest) > 0 {
		d.Fail()
	}
	if d.Err != nil {
		return nil, d.Err
	} else if err := s.check(target); err != nil {
		return nil, err
	}
	answers := make([][]byte, len(batch))
	var pending sync.WaitGroup
	pending.Add(len(batch))
	for i, f := range batch {
		s.store.Fence(f.id, f.epoch, func(fenced segment.Fenced, err error) {
			answers[i] = appendFenced(nil, fenced, err)
			pending.Done()
		})
	}
	pending.Wait()
	return slices.Concat(answers...), nil
}
