package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

// holdingsTimeout is how long a transaction's description waits for its participants.
// One that is out of reach is why an operator looks.
const holdingsTimeout = 3 * time.Second

func (s *server) txnRoutes() []route {
	const (
		v3  = "/admin/v3/transactions"
		t   = "/{tenant}/{ns}/{topic}"
		sub = t + "/{subscription}"
		id  = "/{most}/{least}"
	)
	return []route{
		handle("GET "+v3+"/coordinators", auth.Operate, s.listCoordinators),
		handle("GET "+v3+"/coordinatorStats", auth.Operate, s.getCoordinatorStats),
		handle("GET "+v3+"/coordinatorInternalStats/{coordinator}", auth.Operate, s.getCoordinatorInternals),
		handle("POST "+v3+"/transactionCoordinator/replicas", auth.Operate, s.growCoordinators),
		handle("GET "+v3+"/transactionMetadata"+id, auth.Connect, s.getTransaction),
		handle("GET "+v3+"/slowTransactions/{millis}", auth.Operate, s.listSlowTransactions),
		handle("POST "+v3+"/abortTransaction"+id, auth.Operate, s.abortTransaction),

		handle("GET "+v3+"/transactionBufferStats"+t, auth.Administer, onTopic(s.getParticipantStats)),
		handle("GET "+v3+"/pendingAckStats"+sub, auth.Administer, onTopic(s.getParticipantStats)),
		handle("GET "+v3+"/transactionInBufferStats"+t+id, auth.Administer, onTopic(s.getTransactionIn)),
		handle("GET "+v3+"/transactionInPendingAckStats"+sub+id, auth.Administer, onTopic(s.getTransactionIn)),
	}
}

var txnStatuses = []errorStatus{
	{http.StatusBadRequest, []error{txn.ErrInvalid}},
	{http.StatusNotFound, []error{txn.ErrNotFound, txn.ErrNoCoordinator}},
	{http.StatusConflict, []error{txn.ErrEnded}},
}

// The replies have the fields of Pulsar's classes that have a meaning here.
type (
	coordinatorInfo struct {
		ID               int    `json:"id"`
		BrokerServiceURL string `json:"brokerServiceUrl"`
	}
	coordinatorStats struct {
		State            string `json:"state"`
		LeastSigBits     uint64 `json:"leastSigBits"`
		LowWaterMark     uint64 `json:"lowWaterMark"`
		OngoingTxnSize   int    `json:"ongoingTxnSize"`
		RecoverStartTime int64  `json:"recoverStartTime"`
		RecoverEndTime   int64  `json:"recoverEndTime"`
	}
	coordinatorInternals struct {
		Log struct {
			Name  names.Topic `json:"managedLedgerName"`
			Stats struct {
				EntriesAddedCounter uint64 `json:"entriesAddedCounter"`
				NumberOfEntries     uint64 `json:"numberOfEntries"`
				LastConfirmedEntry  string `json:"lastConfirmedEntry"`
			} `json:"managedLedgerInternalStats"`
		} `json:"transactionLogStats"`
	}
	transactionMetadata struct {
		TxnID              string                               `json:"txnId"`
		Status             string                               `json:"status"`
		OpenTimestamp      int64                                `json:"openTimestamp"`
		TimeoutAt          int64                                `json:"timeoutAt"`
		Owner              string                               `json:"owner,omitempty"`
		ProducedPartitions map[string]inBufferStats             `json:"producedPartitions"`
		AckedPartitions    map[string]map[string]inPendingStats `json:"ackedPartitions"`
	}
	inBufferStats struct {
		StartPosition string `json:"startPosition,omitempty"`
		Aborted       bool   `json:"aborted"`
	}
	inPendingStats struct {
		CumulativeAckPosition string `json:"cumulativeAckPosition,omitempty"`
	}
	participantStats struct {
		State           string `json:"state"`
		MaxReadPosition string `json:"maxReadPosition,omitempty"`
		OngoingTxnSize  int    `json:"ongoingTxnSize"`
	}
)

func txnNumber(what, text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, refuse(errBadRequest, "%s must be a number from 0 up, not %.40q", what, text)
	}
	return int64(n), nil
}

func txnInPath(r *http.Request) (entry.Txn, error) {
	most, err := txnNumber("the first half of a transaction's id", r.PathValue("most"))
	if err != nil {
		return entry.Txn{}, err
	}
	least, err := txnNumber("the second half of a transaction's id", r.PathValue("least"))
	return entry.Txn{Coordinator: uint64(most), Sequence: uint64(least)}, err
}

func (s *server) listCoordinators(r *http.Request) (any, error) {
	count, err := s.Catalog.Coordinators(r.Context())
	infos := make([]coordinatorInfo, count)
	for i := 0; i < count && err == nil; i++ {
		owner, lookupErr := s.Broker.Lookup(r.Context(), names.Coordinators.Partition(i))
		infos[i], err = coordinatorInfo{i, cmp.Or(owner.ServiceURL, owner.ServiceURLTLS)}, lookupErr
	}
	return infos, err
}

// coordinatorReports asks the coordinator that a text names, or with none all of them.
func (s *server) coordinatorReports(ctx context.Context, named string, selection txn.Selection) (map[int]txn.Report, error) {
	first := 0
	count, err := s.Catalog.Coordinators(ctx)
	if err == nil && named != "" {
		var index int64
		index, err = txnNumber("the coordinator", named)
		first, count = int(index), 1
	}
	if err != nil {
		return nil, err
	}
	found := make([]txn.Report, count)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLogs)
	for i := range found {
		group.Go(func() (err error) {
			found[i], err = s.Txns.Report(ctx, first+i, selection)
			return err
		})
	}
	err = group.Wait()
	reports := make(map[int]txn.Report, count)
	for i, report := range found {
		reports[first+i] = report
	}
	return reports, err
}

func (s *server) getCoordinatorStats(r *http.Request) (any, error) {
	named := r.URL.Query().Get("coordinatorId")
	reports, err := s.coordinatorReports(r.Context(), named, txn.Selection{})
	all := map[int]coordinatorStats{}
	for i, report := range reports {
		all[i] = coordinatorStats{
			State: "Ready", LeastSigBits: report.Latest, LowWaterMark: report.Finished, OngoingTxnSize: report.Unfinished,
			RecoverStartTime: max(report.Loading.UnixMilli(), 0), RecoverEndTime: max(report.Loaded.UnixMilli(), 0),
		}
		if named != "" {
			return all[i], err
		}
	}
	return all, err
}

func (s *server) getCoordinatorInternals(r *http.Request) (any, error) {
	if err := refuseOptions(r, "metadata"); err != nil {
		return nil, err
	}
	reports, err := s.coordinatorReports(r.Context(), r.PathValue("coordinator"), txn.Selection{})
	var reply coordinatorInternals
	for i, report := range reports {
		stats := &reply.Log.Stats
		reply.Log.Name, stats.LastConfirmedEntry = names.Coordinators.Partition(i), txn.Position(report.Numbering, report.JournalEnd)
		stats.EntriesAddedCounter, stats.NumberOfEntries = report.JournalEnd, report.JournalEnd-report.JournalStart
	}
	return reply, err
}

func (s *server) growCoordinators(r *http.Request) (any, error) {
	var wanted int
	if err := readBody(r, &wanted); err != nil {
		return nil, err
	}
	count, err := s.Catalog.Coordinators(r.Context())
	if err != nil {
		return nil, err
	} else if wanted < count || wanted > catalog.MaxCoordinators {
		return nil, refuse(errBadRequest, "the cluster has %d coordinators, and may grow to at most %d; %d was asked for", count, catalog.MaxCoordinators, wanted)
	}
	return nil, s.Catalog.GrowTopic(r.Context(), names.Coordinators, wanted)
}

func (s *server) getTransaction(r *http.Request) (any, error) {
	id, err := txnInPath(r)
	if err != nil {
		return nil, err
	}
	report, err := s.Txns.Report(r.Context(), txn.CoordinatorOf(id), txn.Selection{ID: id})
	if err != nil {
		return nil, err
	} else if len(report.Transactions) == 0 {
		return nil, fmt.Errorf("%w: %v has finished, or never began", txn.ErrNotFound, id)
	}
	// Clients read this with any role, so it shows a stranger only what is not a secret.
	if t, asker := &report.Transactions[0], s.identity(r); !asker.Super && asker.Role != t.Role {
		t.Role, t.Participants = "", slices.DeleteFunc(t.Participants, func(p txn.Participant) bool {
			name, err := names.ParseTopic(p.Name)
			return err != nil || s.Guard.Check(asker, auth.Lookup, auth.OnTopic(name, "")) != nil
		})
	}
	return s.describeTransactions(r.Context(), report.Transactions)[id.String()], nil
}

func (s *server) listSlowTransactions(r *http.Request) (any, error) {
	age, err := txnNumber("the age in milliseconds", r.PathValue("millis"))
	if err != nil {
		return nil, err
	}
	reports, err := s.coordinatorReports(r.Context(), r.URL.Query().Get("coordinatorId"), txn.Selection{BeganBy: time.Now().UnixMilli() - age})
	if err != nil {
		return nil, err
	}
	var slow []txn.Transaction
	for _, report := range reports {
		slow = append(slow, report.Transactions...)
	}
	return s.describeTransactions(r.Context(), slow), nil
}

// describeTransactions lists every participant, with its position if it answers.
func (s *server) describeTransactions(ctx context.Context, transactions []txn.Transaction) map[string]transactionMetadata {
	ctx, cancel := context.WithTimeout(ctx, holdingsTimeout)
	defer cancel()
	all := map[string]transactionMetadata{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, t := range transactions {
		m := transactionMetadata{
			TxnID: t.ID.String(), Status: t.Status.String(), OpenTimestamp: t.Began, Owner: t.Role,
			TimeoutAt:          t.Deadline - t.Began, // Pulsar gives the timeout's length under this name.
			ProducedPartitions: map[string]inBufferStats{}, AckedPartitions: map[string]map[string]inPendingStats{},
		}
		all[m.TxnID] = m
		for _, p := range t.Participants {
			group.Go(func() error {
				held, _ := s.Txns.Holdings(ctx, p, t.ID) // After an error it has no position.
				mu.Lock()
				defer mu.Unlock()
				if p.Subscription == "" {
					m.ProducedPartitions[p.Name] = inBufferStats{held.Position, t.Status == txn.Aborting}
					return nil
				}
				if m.AckedPartitions[p.Name] == nil {
					m.AckedPartitions[p.Name] = map[string]inPendingStats{}
				}
				m.AckedPartitions[p.Name][p.Subscription] = inPendingStats{held.Position}
				return nil
			})
		}
	}
	_ = group.Wait() // None fails.
	return all
}

func (s *server) abortTransaction(r *http.Request) (any, error) {
	id, err := txnInPath(r)
	if err != nil {
		return nil, err
	}
	return nil, s.Txns.Abort(r.Context(), id)
}

// holdingsIn asks the topic in a request's path, or the subscription if it has one.
func (s *server) holdingsIn(r *http.Request, name names.Topic, id entry.Txn) (txn.Participant, txn.Holdings, error) {
	p := txn.Participant{Name: string(name), Subscription: r.PathValue("subscription")}
	if p.Subscription != "" {
		if err := names.CheckText("subscription", p.Subscription); err != nil {
			return p, txn.Holdings{}, err
		}
	}
	held, err := s.Txns.Holdings(r.Context(), p, id)
	return p, held, err
}

func (s *server) getParticipantStats(r *http.Request, name names.Topic) (any, error) {
	if err := refuseOptions(r, "lowWaterMarks", "segmentStats"); err != nil {
		return nil, err
	}
	p, held, err := s.holdingsIn(r, name, entry.Txn{})
	stats := participantStats{State: "Ready", OngoingTxnSize: held.Count}
	if p.Subscription == "" {
		stats.MaxReadPosition = held.Readable
	}
	return stats, err
}

func (s *server) getTransactionIn(r *http.Request, name names.Topic) (any, error) {
	id, err := txnInPath(r)
	if err != nil {
		return nil, err
	}
	p, held, err := s.holdingsIn(r, name, id)
	if err != nil || p.Subscription != "" {
		return inPendingStats{held.Position}, err
	}
	status, err := s.Txns.Status(r.Context(), id)
	return inBufferStats{held.Position, status == txn.Aborting || status == txn.Aborted}, err
}
