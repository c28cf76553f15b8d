package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const recordTable, recordKey = "restore", "latest"

// ErrNeverRestored says that there is no Record.
var ErrNeverRestored = errors.New("this cluster's metadata has never been restored")

// Phase says how far a restore is.
type Phase string

// The phases, in order. The cluster serves from Done on, and retention frees messages
// again once the operator has Accepted the outcome.
const (
	Gathering  Phase = "gathering"
	Rebuilding Phase = "rebuilding"
	Done       Phase = "done"
	Accepted   Phase = "accepted"
)

// Outcome is what a restore did with a topic that needed more than its later segments.
type Outcome string

const (
	// Recovered is a topic that was made after the snapshot.
	Recovered Outcome = "recovered"
	// Emptied is a topic of which nothing was found.
	Emptied Outcome = "emptied"
	// Incomplete is a topic that lacks offsets which lost stores may have had.
	Incomplete Outcome = "incomplete"
	// Kept is a log that cannot be served, and stays on its stores.
	Kept Outcome = "kept"
)

// Note tells the operator of one topic, or of a log whose topic is unknown.
type Note struct {
	Outcome Outcome       `json:"outcome"`
	Topic   names.Topic   `json:"topic,omitempty"`
	Log     segment.LogID `json:"log,string"`
	Detail  string        `json:"detail"`
}

// Record is the metadata's entry for the latest restore.
type Record struct {
	Phase Phase `json:"phase"`
	// Node restored the metadata, and reconciles it.
	Node    string    `json:"node"`
	Started time.Time `json:"started"`
	// Source says in words where the metadata came from.
	Source string `json:"source"`
	// Lost are the nodes that were given up. StoresLost says that some had stores.
	Lost       []string `json:"lost,omitempty"`
	StoresLost bool     `json:"stores_lost"`
	// RosterSerial is that of the latest roster among the members' sources.
	RosterSerial int64 `json:"roster_serial"`
	// SourceSerial is that of the metadata, and IDs covers those of all rosters.
	SourceSerial int64          `json:"source_serial"`
	IDs          failover.Reach `json:"ids,omitzero"`
	// Obstacle is what the restore is waiting for.
	Obstacle string `json:"obstacle,omitempty"`

	// Topics counts those that are served with their messages. Outcomes counts all
	// notes, and Notes has the gravest of them.
	Topics   int             `json:"topics"`
	Outcomes map[Outcome]int `json:"outcomes,omitempty"`
	Notes    []Note          `json:"notes,omitempty"`
}

// Pending reports whether the cluster may not serve yet.
func (r Record) Pending() bool { return r.Phase == Gathering || r.Phase == Rebuilding }

// forgottenLedger bounds the raises of message ids that the metadata lacks, or is 0.
func (r Record) forgottenLedger() int64 {
	if r.IDs.Serial <= r.SourceSerial {
		return 0
	}
	return r.IDs.Ledger
}

// Service is a running node's part in backups and restores.
type Service struct {
	store   *meta.Store
	records *meta.CachedTable[Record]
	header  File
}

// Open follows the Record. The header has what a backup holds besides metadata.
func Open(ctx context.Context, store *meta.Store, header File) (*Service, error) {
	records, err := meta.NewCachedTable[Record](ctx, store, recordTable)
	return &Service{store: store, records: records, header: header}, err
}

// Take makes a backup.
func (s *Service) Take(ctx context.Context) (_ []byte, err error) {
	f := s.header
	f.Taken = time.Now().UTC().Truncate(time.Second)
	if f.Metadata, err = s.store.Snapshot(ctx); err != nil {
		return nil, err
	}
	return f.Encode()
}

// Record is zero if there was no restore.
func (s *Service) Record() Record {
	item, _ := s.records.Get(recordKey)
	return item.Value
}

// Accept ends a restore that is done.
func (s *Service) Accept(ctx context.Context) (Record, error) {
	return s.records.Update(ctx, recordKey, func(r *Record, exists bool) error {
		if !exists {
			return ErrNeverRestored
		}
		r.Phase = Accepted
		return nil
	})
}

// Conditions reports a restore until it is accepted.
func (s *Service) Conditions() []health.Condition {
	r := s.Record()
	c := health.Condition{Code: health.Restoring, Severity: health.Critical, Subject: "cluster", Since: r.Started}
	switch r.Phase {
	case Gathering:
		c.Problem = fmt.Sprintf("the metadata was restored from %s, and nothing is served or freed until every store has been seen", r.Source)
		c.Advice = fmt.Sprintf("Start the other nodes. If some are gone for good, stop %s, run `longhaul restore --lost NAMES` there, and start it again.", r.Node)
	case Rebuilding:
		c.Problem = fmt.Sprintf("the metadata was restored from %s, and %s is bringing it in line with the stores and buckets", r.Source, r.Node)
		c.Advice = "Keep all nodes running. Clients are served when it has finished."
	case Done:
		c.Code, c.Severity = health.Restored, health.Warning
		c.Problem = fmt.Sprintf("the metadata was restored from %s, so later changes of settings are undone, and retention frees nothing; "+
			"%s recovered, %d emptied, %d incomplete, %d kept but not served",
			r.Source, english.Plural(r.Outcomes[Recovered], "topic", ""), r.Outcomes[Emptied], r.Outcomes[Incomplete], r.Outcomes[Kept])
		c.Advice = "Read `longhaul restore report`, make those changes again, and run `longhaul restore accept`."
	default:
		return nil
	}
	if r.Obstacle != "" {
		c.Problem += ": " + r.Obstacle
	}
	return []health.Condition{c}
}
