package subscription

// route is what binds an entry to a consumer.
type route struct {
	// chunk identifies the message that the entry is a chunk of, or is 0.
	chunk uint64
	// hash is the key's 16-bit hash on KeyShared. Maps are faster with 32.
	hash uint32
}

// waiter is an entry that waits for a particular consumer. It is in that
// consumer's queue, or in none while its key is parked or has no owner.
type waiter struct {
	route
	queue *queue
}

// claim says that a consumer holds entries of a key, or chunks of a message.
type claim struct {
	by      *member
	entries int32
	// followed says that chunks were queued because of this claim.
	followed bool
}

// keepsOrder reports whether a key's entries may be at one consumer only.
func (s *shared) keepsOrder() bool { return s.d.kind == KeyShared && !s.d.outOfOrder }

// destination returns whether an entry is bound to one consumer, and which one
// that is, unless none may have it at present.
func (s *shared) destination(r route) (m *member, bound bool) {
	// The rest of a message follows its first chunks even if its key has moved:
	// their holder cannot ack them, and so let the key go, until it has all.
	if c, ok := s.chunks[r.chunk]; ok && !c.by.left {
		return c.by, true
	}
	if s.d.kind != KeyShared {
		return nil, false
	}
	owner := s.owners.of(uint16(r.hash))
	if c, ok := s.keys[r.hash]; ok && c.by != owner {
		return nil, true
	}
	return owner, true
}

// place puts an entry that is not delivered now where it has to wait.
func (s *shared) place(offset uint64, r route) {
	m, bound := s.destination(r)
	switch {
	case !bound:
		delete(s.waiting, offset)
		s.again.add(offset)
	case m != nil:
		s.waiting[offset] = waiter{r, &m.queue}
		m.queue.add(offset)
		if c, ok := s.chunks[r.chunk]; ok {
			c.followed = true
			s.chunks[r.chunk] = c
		}
	default:
		s.waiting[offset] = waiter{route: r}
		if _, ok := s.keys[r.hash]; ok {
			s.parked[r.hash] = append(s.parked[r.hash], offset)
		}
	}
}

// reroute places all waiting entries anew.
func (s *shared) reroute() {
	if s.regrouped && s.d.sticky {
		s.owners = stickyOwners(s.d.members)
	} else if s.regrouped && s.d.kind == KeyShared {
		s.owners = s.owners.split(s.d.members)
	}
	s.regrouped, s.stale = false, false
	clear(s.parked)
	for offset, w := range s.waiting {
		if m, _ := s.destination(w.route); w.queue != nil && (m == nil || w.queue != &m.queue) {
			w.queue.remove(offset)
		}
		s.place(offset, w.route)
	}
}

// claim notes that a consumer was given an entry.
func (s *shared) claim(m *member, r route) {
	if r.chunk != 0 {
		addClaim(s.chunks, r.chunk, m)
	}
	if s.keepsOrder() {
		addClaim(s.keys, r.hash, m)
	}
}

// unclaim undoes claim, and reports whether waiting entries were set free.
func (s *shared) unclaim(r route) (freed bool) {
	if r.chunk != 0 {
		if c := dropClaim(s.chunks, r.chunk); c.entries == 0 && c.followed {
			s.stale, freed = true, true
		}
	}
	if !s.keepsOrder() || dropClaim(s.keys, r.hash).entries > 0 {
		return freed
	}
	parked, ok := s.parked[r.hash]
	if !ok {
		return freed
	}
	delete(s.parked, r.hash)
	for _, offset := range parked {
		if w, ok := s.waiting[offset]; ok {
			s.place(offset, w.route)
		}
	}
	return true
}

func addClaim[K comparable](claims map[K]claim, key K, m *member) {
	c := claims[key]
	c.by = m
	c.entries++
	claims[key] = c
}

// dropClaim counts one entry less, and returns what is left of the claim.
func dropClaim[K comparable](claims map[K]claim, key K) claim {
	c := claims[key]
	if c.entries--; c.entries == 0 {
		delete(claims, key)
	} else {
		claims[key] = c
	}
	return c
}
