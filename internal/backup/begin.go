package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/tier"
)

// serialMargin stands for the revisions of which no trace is left: topics made and
// deleted since the snapshot. Message ids have room for about 500 such steps.
const serialMargin = 1 << 26

// ErrNotReadmitted says that the restored cluster does not count a node as a member.
var ErrNotReadmitted = errors.New("the cluster was restored without this node")

// Roster says where a cluster's messages may be. Each node keeps one outside etcd, so
// that a restore also looks where the snapshot does not point.
type Roster struct {
	// Serial is the metadata's at a time when this was true.
	Serial  int64           `json:"serial"`
	Members []netmap.Member `json:"members,omitempty"`
	Places  []log.Place     `json:"places,omitempty"`
	// IDs says how far message ids have been raised.
	IDs failover.Reach `json:"ids,omitzero"`
}

// Plan is a restore that has yet to begin.
type Plan struct {
	snapshot meta.Snapshot
	// Record is as it will be written, and Roster has the members that remain.
	Record Record
	Roster Roster
	// Dropped are the members that are given up.
	Dropped []netmap.Member
}

// NewPlan checks a restore by a node that remembers a roster, which may be empty. Of the
// roster and the snapshot, the later says who the members are.
func NewPlan(snapshot meta.Snapshot, source string, remembered Roster, self netmap.Member, lost []string) (*Plan, error) {
	members, err := meta.Values[netmap.Member](snapshot, netmap.MembersTable)
	if err != nil {
		return nil, err
	} else if len(members) == 0 {
		return nil, fmt.Errorf("%s holds no metadata of this cluster; restore from a backup", source)
	}
	earlier, err := meta.Values[Record](snapshot, recordTable)
	if err != nil {
		return nil, err
	}
	p := &Plan{snapshot: snapshot, Roster: Roster{Serial: max(snapshot.Serial, remembered.Serial), Places: remembered.Places, IDs: remembered.IDs}}
	p.Record = Record{Phase: Gathering, Node: self.Name, Started: time.Now().UTC().Truncate(time.Second), Source: source, Lost: lost, RosterSerial: p.Roster.Serial}
	p.Record.SourceSerial, p.Record.IDs = snapshot.Serial, remembered.IDs
	if len(earlier) > 0 && earlier[0].Pending() { // This takes its place.
		was := earlier[0]
		p.Record.Source, p.Record.StoresLost, p.Record.RosterSerial = was.Source, was.StoresLost, was.RosterSerial
		p.Record.SourceSerial, p.Record.IDs = was.SourceSerial, was.IDs.With(remembered.IDs)
		p.Record.Lost = slices.Compact(slices.Sorted(slices.Values(slices.Concat(was.Lost, lost))))
		lost = slices.DeleteFunc(slices.Clone(lost), func(name string) bool { return slices.Contains(was.Lost, name) })
	} else if remembered.Serial > snapshot.Serial && len(remembered.Members) > 0 {
		members = remembered.Members
	}

	var known []string
	for _, m := range members {
		known = append(known, m.Name)
		switch gone := slices.Contains(lost, m.Name); {
		case m.Instance == self.Instance && m.Store != "" && m.Store != self.Store:
			// Its disk may merely be unmounted, and would be emptied when it is back.
			if !slices.Contains(p.Record.Lost, m.Name) {
				return nil, fmt.Errorf("the folder store of node %s is not the store that it had; put that back, or give it up by adding %[1]s to --lost", m.Name)
			}
		case m.Instance == self.Instance && gone:
			return nil, fmt.Errorf("--lost names %s, which is the node that restores", m.Name)
		case m.Instance == self.Instance:
		case gone:
			p.Record.StoresLost, p.Dropped = p.Record.StoresLost || m.Store != "", append(p.Dropped, m)
		case m.Name == self.Name:
			return nil, fmt.Errorf("another node is named %s; add it to --lost, or choose another --name", m.Name)
		default:
			p.Roster.Members = append(p.Roster.Members, m)
		}
		if m.Instance == self.Instance {
			p.Record.StoresLost = p.Record.StoresLost || m.Store != "" && m.Store != self.Store
			m.Roles, m.Store = self.Roles, self.Store
			self = m
		}
	}
	for _, name := range lost {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("--lost names %q, and the members are %s", name, strings.Join(known, ", "))
		}
	}
	p.Roster.Members = append(p.Roster.Members, self)
	return p, nil
}

// Begin writes the plan into the empty metadata of a new generation. progress is
// called for each entry of the snapshot.
func (p *Plan) Begin(ctx context.Context, store *meta.Store, progress func()) error {
	if err := store.Load(ctx, p.snapshot, progress); err != nil {
		return err
	}
	members := meta.NewTable[netmap.Member](store, netmap.MembersTable)
	if _, err := store.Commit(ctx, nil, members.RemovePrefix("")); err != nil {
		return err
	}
	ops := []meta.Op{meta.NewTable[Record](store, recordTable).Put(recordKey, p.Record)}
	for _, m := range p.Roster.Members {
		ops = append(ops, members.Put(m.Name, m))
	}
	_, err := store.Commit(ctx, nil, ops...)
	return errors.Join(err, tier.NotePlaces(ctx, store, p.Roster.Places), store.RaiseSerial(ctx, p.Roster.Serial+serialMargin))
}

// Readmit is a node's first step into a restored cluster. While that is gathering, the
// node adds what its roster knows better. It returns ErrNotReadmitted if it is no member.
func Readmit(ctx context.Context, store *meta.Store, name, instance string, remembered Roster) error {
	records, members := meta.NewTable[Record](store, recordTable), meta.NewTable[netmap.Member](store, netmap.MembersTable)
	for {
		item, err := records.Fetch(ctx, recordKey)
		if err != nil {
			return fmt.Errorf("this is not the etcd into which the cluster was restored; check --etcd: %w", err)
		}
		r := item.Value
		if r.Phase != Gathering || remembered.Serial <= r.RosterSerial && r.IDs.With(remembered.IDs) == r.IDs {
			break
		} else if remembered.Serial <= r.RosterSerial {
			remembered.Members = nil // Another roster knew them better.
		}
		r.RosterSerial, r.IDs = max(r.RosterSerial, remembered.Serial), r.IDs.With(remembered.IDs)
		ops := []meta.Op{records.Put(recordKey, r)}
		for _, m := range remembered.Members {
			if known, err := members.Fetch(ctx, m.Name); err != nil && !errors.Is(err, meta.ErrNotFound) {
				return err
			} else if known.Value.Instance != m.Instance && m.Name != r.Node && !slices.Contains(r.Lost, m.Name) {
				ops = append(ops, members.Put(m.Name, m))
			}
		}
		if err := errors.Join(tier.NotePlaces(ctx, store, remembered.Places), store.RaiseSerial(ctx, remembered.Serial+serialMargin)); err != nil {
			return err
		}
		if _, err := store.Commit(ctx, []meta.Guard{records.At(recordKey, item.Revision)}, ops...); err != nil && !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
	self, err := members.Fetch(ctx, name)
	if errors.Is(err, meta.ErrNotFound) || err == nil && self.Value.Instance != instance {
		return ErrNotReadmitted
	}
	return err
}
