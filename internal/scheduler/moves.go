package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	moveTimeout     = 10 * time.Second
	moveConcurrency = 128
	// The log keeps the latest keptMoves, and takes at most notedMoves of those that
	// one broker makes at a time.
	keptMoves  = 1000
	notedMoves = 100
)

// The reasons for the changes of owner that no plan has.
const (
	ReasonTakeover navigator.Reason = "takeover"
	ReasonManual   navigator.Reason = "manual"
)

// Moved is a move that was made.
type Moved struct {
	Time time.Time `json:"time"`
	navigator.Move
	// Others counts the moves that were made with it and are not in the log.
	Others int `json:"others,omitempty"`
}

// moveCounts counts moves by their reason.
type moveCounts struct {
	mu       sync.Mutex
	byReason map[navigator.Reason]uint64
}

func (c *moveCounts) add(moves []navigator.Move) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range moves {
		if c.byReason == nil {
			c.byReason = map[navigator.Reason]uint64{}
		}
		c.byReason[m.Reason]++
	}
}

// MoveCounts counts the topics that this node has handed or taken over since it started.
func (s *Scheduler) MoveCounts() map[navigator.Reason]uint64 {
	s.made.mu.Lock()
	defer s.made.mu.Unlock()
	return maps.Clone(s.made.byReason)
}

// Moves returns the cluster's latest moves, the newest first.
func (s *Scheduler) Moves() []Moved {
	moves := []Moved{}
	for _, item := range slices.Backward(s.loggedMoves()) {
		moves = append(moves, item.Value)
	}
	return moves[:min(len(moves), keptMoves)]
}

func (s *Scheduler) loggedMoves() []meta.Item[Moved] {
	items := s.moves.List("")
	slices.SortFunc(items, func(a, b meta.Item[Moved]) int { return strings.Compare(a.Key, b.Key) })
	return items
}

// NoteMoves adds moves that were just made to the log, and drops its oldest. It does
// not wait, and while etcd is away it does nothing.
func (s *Scheduler) NoteMoves(moves ...navigator.Move) {
	s.made.add(moves)
	if len(moves) == 0 || !s.store.Available() {
		return
	}
	now, v, noted := time.Now(), s.nodes.View(), min(len(moves), notedMoves)
	var ops []meta.Op
	for i, m := range moves[:noted] {
		entry := Moved{Time: now, Move: m}
		if n := v.Node(m.From); n != nil {
			entry.FromRegion = n.Region
		}
		if n := v.Node(m.To); n != nil {
			entry.ToRegion = n.Region
		}
		if i == noted-1 {
			entry.Others = len(moves) - noted
		}
		ops = append(ops, s.moves.Put(fmt.Sprintf("%016x/%s/%02x", now.UnixNano(), v.Self.Name, i), entry))
	}
	logged := s.loggedMoves()
	for _, item := range logged[:min(max(len(logged)+noted-keptMoves, 0), 2*notedMoves)] {
		ops = append(ops, s.moves.Remove(item.Key))
	}
	s.store.CommitAsync(nil, ops, func(_ int64, err error) {
		if err != nil {
			s.logger.Debug("some moves are missing from the log of moves", "error", err)
		}
	})
}

// Carry hands topics of this broker to others and logs the moves. It needs each
// one's Topic, To and reason, and starts none once the context has ended.
func (s *Scheduler) Carry(ctx context.Context, broker *topic.Broker, moves []navigator.Move) {
	v := s.nodes.View()
	var group errgroup.Group
	group.SetLimit(moveConcurrency)
	made := make([]navigator.Move, len(moves))
	for i, m := range moves {
		group.Go(func() error {
			to := s.nodes.View().Node(m.To)
			if ctx.Err() != nil || to == nil || !takesTopics(to) || !s.store.Available() {
				return nil
			}
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), moveTimeout)
			defer cancel()
			err := broker.Move(ctx, names.Topic(m.Topic), locationOf(to))
			if err == nil {
				m.From = v.Self.Name
				made[i] = m
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		s.logger.Warn("could not move every topic", "error", err)
	}
	if made = slices.DeleteFunc(made, func(m navigator.Move) bool { return m.Topic == "" }); len(made) > 0 {
		s.logger.Info("moved topics to other brokers", "count", len(made), "reason", made[0].Reason)
		s.NoteMoves(made...)
	}
}
