package txn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// tellTimeout is how long a participant may be out of reach before that is logged.
	tellTimeout = time.Minute

	// sweepEvery is how often a broker looks for transactions that linger in its
	// topics. In a cluster without coordinators only one look in rareSweeps is made.
	sweepEvery   = 3 * time.Second
	rareSweeps   = 20
	sweepTimeout = 10 * time.Second
	// maxAsked is the most transactions in one question to a coordinator.
	maxAsked = 4096
)

type joining struct {
	ID entry.Txn `json:"id"`
	// Deadline is in Unix milliseconds.
	Deadline int64 `json:"deadline"`
}

type decision struct {
	ID     entry.Txn `json:"id"`
	Commit bool      `json:"commit"`
}

func joinTopic(ctx context.Context, t *topic.Topic, j joining) (none, error) {
	return none{}, t.JoinTxn(ctx, j.ID, time.UnixMilli(j.Deadline))
}

// endInTopic ends a transaction's entries and its acks side by side, so that one sync
// serves both.
func endInTopic(ctx context.Context, t *topic.Topic, d decision) (none, error) {
	acks := make(chan error, 1)
	go func() { acks <- t.Subscriptions().EndTxn(ctx, d.ID, d.Commit) }()
	return none{}, errors.Join(t.EndTxn(ctx, d.ID, d.Commit), <-acks)
}

// tell has a topic end a transaction, unless the topic has been deleted. It fails
// only when the context ends.
func (s *Service) tell(ctx context.Context, log names.Topic, d decision) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, tellTimeout)
		_, err := s.conclude.ask(attempt, log, d)
		if err == nil || isAny(err, catalog.ErrTopicNotFound, catalog.ErrNamespaceNotFound, catalog.ErrShape, catalog.ErrShadow) {
			cancel()
			return nil
		}
		<-attempt.Done()
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		}
		s.options.Logger.Warn("a topic has not yet heard how a transaction ended", "topic", log, "transaction", d.ID, "error", err)
	}
}

// held are the transactions that this broker's topics wait for.
type held map[entry.Txn][]*topic.Topic

func (s *Service) held() held {
	all := held{}
	for _, t := range s.options.Broker.Loaded() {
		for _, open := range t.OpenTxns() {
			all[open.ID] = append(all[open.ID], t)
		}
		for _, id := range t.Subscriptions().PendingTxns() {
			all[id] = append(all[id], t)
		}
	}
	return all
}

// sweep resolves the transactions that topics hold at two looks in a row. Asking
// also gets a coordinator that has lost its broker a new one.
func (s *Service) sweep(ctx context.Context) {
	var before held
	for round := 1; alarm.Sleep(ctx, sweepEvery); round++ {
		if s.options.Catalog.KnownCoordinators() == 0 && round%rareSweeps != 0 {
			continue
		}
		now, lingering := s.held(), map[int][]entry.Txn{}
		for id := range now {
			if before[id] != nil {
				lingering[CoordinatorOf(id)] = append(lingering[CoordinatorOf(id)], id)
			}
		}
		var questions [][]entry.Txn
		for _, ids := range lingering {
			questions = slices.AppendSeq(questions, slices.Chunk(ids, maxAsked))
		}
		if err := each(questions, func(ids []entry.Txn) error { return s.resolve(ctx, ids, now) }); err != nil {
			s.options.Logger.Debug("some transactions stay unresolved for now", "error", err)
		}
		before = now
	}
}

// resolve ends those of one coordinator's transactions that are not open there.
func (s *Service) resolve(ctx context.Context, ids []entry.Txn, holders held) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	statuses, err := s.statusesOf(ctx, ids)
	if err != nil {
		return err
	}
	var decisions []decision
	for i, status := range statuses {
		if status != Open {
			decisions = append(decisions, decision{ID: ids[i], Commit: status.Commits()})
		}
	}
	return each(decisions, func(d decision) error {
		return each(slices.Compact(holders[d.ID]), func(t *topic.Topic) error {
			_, err := endInTopic(ctx, t, d)
			return err
		})
	})
}
