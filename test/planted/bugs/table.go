package bugs

var (
	// A fence at the old owner's own epoch reports the store's end and stops nobody.
	harmlessFence = Edit{
		File: "internal/log/takeover.go",
		Old:  "Fence(member.Store, t.old.ID, l.head.Epoch,",
		New:  "Fence(member.Store, t.old.ID, t.old.ID.Epoch,",
	}
	oneAckTooFew = Edit{
		File: "internal/log/layout.go",
		Old:  "if s.Rule.satisfied(s.Ensemble, holders) {",
		New:  "if (Rule{Acks: s.Rule.Acks - 1, Regions: s.Rule.Regions - 1}).satisfied(s.Ensemble, holders) {",
	}
)

// Bugs for the longhaul binary.
var (
	// NoFence lets a superseded owner go on confirming. It also ignores the new
	// head, which would otherwise hide the missing fence most of the time.
	NoFence = Bug{"no-fence", []Edit{harmlessFence, {
		File: "internal/log/log.go",
		Old:  "if head.Deleted || head.Epoch > l.head.Epoch {",
		New:  "if head.Deleted {",
	}}}
	// AckBeforeSync answers an append at once and issues the write 300 ms later,
	// so that SIGKILL loses it although the page cache survives.
	AckBeforeSync = Bug{"ack-before-sync", []Edit{{
		File: "internal/store/requests.go",
		Old:  "s.batch.ack(st, acker, a.Record.Position)",
		New:  "acker.Acked(s.id, a.Segment, a.Record.Position+1, nil)",
	}, {
		File: "internal/store/batch.go",
		Old:  "err = s.check(s.writeBatch(b))",
		New:  "time.Sleep(300 * time.Millisecond)\nerr = s.check(s.writeBatch(b))",
	}}}
	// MiscountedQuorum confirms with one store and one region fewer than the rule.
	MiscountedQuorum = Bug{"miscounted-quorum", []Edit{oneAckTooFew}}
)

// ResumeTooLate has a link take what it sent over a stream that ended for stored. It
// goes on from there, and the receiver counts what it missed.
var ResumeTooLate = Bug{"resume-too-late", []Edit{{
	File: "internal/link/cursor.go",
	Old:  "	c.known, c.read, c.end, c.unsent, c.strands = true, end, end, 0, make([]strand, len(outsets))",
	New: `for i := range outsets {
		outsets[i].position = max(outsets[i].position, c.read)
	}
	c.known, c.read, c.end, c.unsent, c.strands = true, end, end, 0, make([]strand, len(outsets))`,
}, {
	File: "internal/link/cursor.go",
	Old:  "c.sending, c.read, c.unsent = false, c.hold, c.oldest()",
	New:  "c.sending, c.unsent = false, c.oldest()",
}}}

// InLinks lists the bugs that the simulation of package internal/link must catch.
var InLinks = []Bug{
	ResumeTooLate,
	{"free-when-sent", []Edit{{
		File: "internal/link/cursor.go",
		Old:  "c.hold = min(c.hold, flights[0].position)",
		New:  "c.hold = min(c.hold, flights[len(flights)-1].position)",
	}}},
	{"no-hold-behind-a-relay", []Edit{{
		File: "internal/topic/linkhold.go",
		Old:  "held = min(held, holds[LinkHold(cluster)])",
		New:  "if route, _ := policies.Route(self, cluster); route.Via == \"\" {\nheld = min(held, holds[LinkHold(cluster)])\n}",
	}}},
	{"overlap-stored-twice", []Edit{{
		File: "internal/topic/origin.go",
		Old:  "switch run = run.Since(m.Next); {",
		New:  "switch {",
	}}},
}

// InBinary lists the bugs that the fault harness must catch.
var InBinary = []Bug{NoFence, AckBeforeSync, MiscountedQuorum}

// InSimulation lists the bugs that package internal/log/sim must catch.
var InSimulation = []Bug{
	{"no-fence", []Edit{harmlessFence}},
	{"ack-before-sync", []Edit{{
		File: "internal/log/sim/disk.go",
		Old:  "d.afterSync(err, answer)",
		New:  "answer(err)\nd.afterSync(err, func(error) {})",
	}}},
	{"regions-not-counted", []Edit{{
		File: "internal/log/layout.go",
		Old:  "if s.Rule.satisfied(s.Ensemble, holders) {",
		New:  "if (Rule{Acks: s.Rule.Acks}).satisfied(s.Ensemble, holders) {",
	}}},
	{"one-ack-too-few", []Edit{oneAckTooFew}},
	{"confirm-during-seal", []Edit{{
		File: "internal/log/write.go",
		Old:  "if c := l.change; c != nil {",
		New:  "if c := l.change; c != nil && !(c.proposed && l.ready && l.successor == nil) {",
	}}},
	// The log still waits for the tail before it reports ready, so that only the
	// early seal is there to be caught.
	{"seal-before-tail-is-safe", []Edit{{
		File: "internal/log/write.go",
		Old:  "if !c.proposed && end >= c.mustHold {",
		New:  "if !c.proposed {",
	}, {
		File: "internal/log/write.go",
		Old:  "l.ready, l.tellConfirmed = true, true",
		New:  "l.ready = l.confirmed == l.next\nl.tellConfirmed = l.ready",
	}, {
		File: "internal/log/write.go",
		Old:  "l.tellConfirmed, l.stall = true, Stall{}",
		New:  "l.ready = l.ready || l.confirmed == l.next\nl.tellConfirmed, l.stall = l.ready, Stall{}",
	}}},
}
