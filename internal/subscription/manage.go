package subscription

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

// profile is what is saved of a subscription besides its cursor. Only the owner
// keeps it, and a seek leaves it alone.
type profile struct {
	// properties is replaced, never changed.
	properties map[string]string
	replicated bool
	// inUse says that it has a consumer or a home, and idleSince when it last had.
	inUse     bool
	idleSince time.Time
}

func (p *profile) encode() []byte {
	body := appendFlag(appendFlag(nil, p.replicated), p.inUse)
	body = varint.Append(body, uint64(p.idleSince.UnixMilli()))
	for _, key := range slices.Sorted(maps.Keys(p.properties)) {
		body = varint.AppendBlob(varint.AppendBlob(body, key), p.properties[key])
	}
	return body
}

// decode takes a subscription that was in use to have been so until now.
func (p *profile) decode(body []byte) error {
	d := varint.Decoder{Rest: body}
	replicated, inUse := d.Number() != 0, d.Number() != 0
	*p = profile{replicated: replicated, idleSince: time.UnixMilli(int64(d.Number()))}
	if inUse {
		p.idleSince = time.Now()
	}
	if len(d.Rest) > 0 {
		p.properties = map[string]string{}
	}
	for len(d.Rest) > 0 {
		key := string(d.Blob())
		p.properties[key] = string(d.Blob())
	}
	return d.Err
}

func propertyBytes(properties map[string]string) (size int) {
	for key, value := range properties {
		size += len(key) + len(value) + 2
	}
	return size
}

func checkProperties(properties map[string]string) error {
	if size := propertyBytes(properties); size > maxPropertyBytes {
		return fmt.Errorf("%w: subscription properties take %d bytes, and the limit is %d", ErrInvalid, size, maxPropertyBytes)
	}
	return nil
}

// noteUse follows a change of consumers or home, under the Set's lock.
func (s *subscription) noteUse() {
	if inUse := len(s.consumers) > 0 || s.loan != nil; inUse != s.profile.inUse {
		s.profile.inUse, s.profile.idleSince, s.profileChanged = inUse, time.Now(), true
	}
	if s.profile.inUse && !s.trace.used {
		s.trace.used, s.trace.unsaved = true, true
	}
}

// replicate grants a consumer's wish, under the Set's lock. Only an administrator
// takes it back.
func (s *subscription) replicate(wanted bool) {
	if wanted && !s.profile.replicated {
		s.profile.replicated, s.profileChanged = true, true
		s.set.align(s)
	}
}

// edit changes a subscription under both locks, and waits until that is durable.
func (s *Set) edit(ctx context.Context, name string, change func(*subscription) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub, err := s.find(name, nil)
	if err != nil {
		return err
	}
	sub.mu.Lock()
	err = change(sub)
	sub.mu.Unlock()
	if err != nil || !sub.durable {
		return err
	}
	return s.sync(ctx)
}

// Properties returns a copy of a subscription's properties, if it exists.
func (s *Set) Properties(name string) (map[string]string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub := s.subs[name]; sub != nil {
		return maps.Clone(sub.profile.properties), true
	}
	return nil, false
}

// SetProperties durably replaces a subscription's properties.
func (s *Set) SetProperties(ctx context.Context, name string, properties map[string]string) error {
	if err := checkProperties(properties); err != nil {
		return err
	}
	return s.edit(ctx, name, func(sub *subscription) error {
		if sub.durable {
			if err := s.reserve(propertyBytes(properties) - propertyBytes(sub.profile.properties)); err != nil {
				return err
			}
		}
		sub.profile.properties, sub.profileChanged = maps.Clone(properties), true
		return nil
	})
}

// SetReplicated durably says whether linked clusters should follow a subscription.
func (s *Set) SetReplicated(ctx context.Context, name string, replicated bool) error {
	return s.edit(ctx, name, func(sub *subscription) error {
		if replicated && !sub.durable {
			return errNotReplicable
		} else if !replicated && s.sharing.all && sub.shareable() {
			return errAlwaysReplicated
		}
		sub.profile.replicated, sub.profileChanged = replicated, true
		if s.align(sub); !replicated {
			sub.setGate(NoGate)
		}
		return nil
	})
}

// AckThrough durably expires every entry before end, and returns how many were
// unacked. The consumers stay attached. Linked clusters do not follow.
func (s *Set) AckThrough(ctx context.Context, name string, end uint64) (acked uint64, err error) {
	err = s.edit(ctx, name, func(sub *subscription) error {
		if end = min(end, sub.bounds()); end > sub.acks.Floor() {
			sub.lapse(end)
		}
		if acked = sub.advance(end); acked > 0 {
			sub.expired, sub.lastExpired = sub.expired+acked, time.Now()
		}
		return nil
	})
	return acked, err
}

// Skip durably acks the first so many unacked entries, or all if there are fewer.
func (s *Set) Skip(ctx context.Context, name string, entries uint64) error {
	return s.edit(ctx, name, func(sub *subscription) error {
		if freed, retained := sub.backlog(); entries > 0 {
			sub.advance(sub.acks.NthUnacked(freed + min(entries, retained)))
		}
		return nil
	})
}

// advance acks for the owner, under both locks, and returns how many it acked.
func (s *subscription) advance(end uint64) uint64 {
	end = min(end, s.bounds())
	if end <= s.acks.Floor() {
		return 0
	}
	start, _ := s.set.host.Bounds()
	acked := s.acks.UnackedBelow(end) - s.acks.UnackedBelow(min(start, end))
	s.ackBelow(end)
	s.loan.tell(recordFloor, varint.Append(nil, end))
	return acked
}

// Unacked returns a subscription's nth unacked entry, counting from 1.
func (s *Set) Unacked(name string, n int) (offset uint64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.subs[name]
	if sub == nil || n < 1 {
		return 0, false
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	freed, retained := sub.backlog()
	if uint64(n) > retained {
		return 0, false
	}
	return sub.acks.NthUnacked(freed + uint64(n-1)), true
}

// Range is the offsets from Start up to, and without, End.
type Range struct{ Start, End uint64 }

// Pending returns up to limit runs of a subscription's unacked entries, in order,
// from an offset on.
func (s *Set) Pending(name string, from uint64, limit int) (runs []Range, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub, err := s.find(name, nil)
	if err != nil {
		return nil, err
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	start, end := s.host.Bounds()
	for from = sub.acks.NextUnacked(max(from, start)); from < end && len(runs) < limit; {
		run := Range{from, min(sub.acks.NextAcked(from), end)}
		runs, from = append(runs, run), sub.acks.NextUnacked(run.End)
	}
	return runs, nil
}
