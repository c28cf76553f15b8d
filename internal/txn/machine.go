package txn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Why a coordinator refuses a request.
var (
	ErrNoCoordinator = errors.New("no such transaction coordinator")
	ErrNotFound      = errors.New("no such transaction")
	ErrEnded         = errors.New("the transaction is no longer open")
	ErrInvalid       = errors.New("invalid transaction request")
	ErrLimit         = errors.New("too many open transactions")
)

const (
	// DefaultTimeout is that of a transaction that names none, and MaxTimeout the longest.
	DefaultTimeout = time.Minute
	MaxTimeout     = 7 * 24 * time.Hour

	// A transaction and each participant count as so many bytes, besides their names.
	transactionCost = 256
	participantCost = 64
)

// limits bound what one coordinator keeps.
type limits struct {
	// participants is the most in one transaction.
	participants int
	// roleBytes is for the unfinished transactions of one role, and bytes for all.
	roleBytes, bytes int
	// remembered is how many of the latest transactions have their outcome kept.
	remembered uint64
}

var usualLimits = limits{participants: 10_000, roleBytes: 4 << 20, bytes: 128 << 20, remembered: 1 << 24}

// Status is how far a transaction has got.
type Status uint8

// A transaction is Committing or Aborting from its decision until all participants
// have it. One that never began, or is forgotten, is Unknown.
const (
	Unknown Status = iota
	Open
	Committing
	Aborting
	Committed
	Aborted
)

// String gives Pulsar's name.
func (s Status) String() string {
	return [...]string{"UNKNOWN", "OPEN", "COMMITTING", "ABORTING", "COMMITTED", "ABORTED"}[s]
}

// Commits reports whether the transaction has been decided that way.
func (s Status) Commits() bool { return s == Committing || s == Committed }

// Participant is a topic that a transaction publishes to, or a subscription that it
// acks on.
type Participant struct {
	// Name is the topic as the client wrote it.
	Name string `json:"name"`
	// Log is the topic that hears the decision: for a shadow topic, its source.
	Log names.Topic `json:"log"`
	// Subscription is empty for a topic that is published to.
	Subscription string `json:"subscription,omitempty"`
}

func (p Participant) cost() int {
	return participantCost + len(p.Name) + len(p.Log) + len(p.Subscription)
}

// Transaction describes one that is not finished.
type Transaction struct {
	ID     entry.Txn `json:"id"`
	Role   string    `json:"role,omitempty"`
	Status Status    `json:"status"`
	// Began and Deadline are Unix milliseconds.
	Began        int64         `json:"began"`
	Deadline     int64         `json:"deadline"`
	Participants []Participant `json:"participants,omitempty"`
}

// unfinished is a transaction as the machine holds it.
type unfinished struct {
	id              entry.Txn
	role            string
	status          Status
	began, deadline int64
	participants    map[Participant]struct{}
	bytes           int
}

func (u *unfinished) describe() Transaction {
	return Transaction{
		ID: u.id, Role: u.role, Status: u.status, Began: u.began, Deadline: u.deadline,
		Participants: slices.SortedFunc(maps.Keys(u.participants), func(a, b Participant) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Subscription, b.Subscription))
		}),
	}
}

// logs returns the topics that must hear the decision, each once.
func (u *unfinished) logs() []names.Topic {
	logs := make([]names.Topic, 0, len(u.participants))
	for p := range u.participants {
		logs = append(logs, p.Log)
	}
	slices.Sort(logs)
	return slices.Compact(logs)
}

// CoordinatorOf returns the coordinator that has a transaction.
func CoordinatorOf(id entry.Txn) int { return int(id.Sequence % catalog.MaxCoordinators) }

// numberOf returns a transaction's place among those of its coordinator, from 1.
func numberOf(id entry.Txn) uint64 { return id.Sequence / catalog.MaxCoordinators }

// caller is who asks. An operator may act on any role's transaction.
type caller struct {
	Role     string `json:"role,omitempty"`
	Operator bool   `json:"operator,omitempty"`
}

// machine is a coordinator's state. It changes only through events, which gather in
// unwritten. Nothing that it says may be passed on until those are durable.
type machine struct {
	index  int
	limits limits

	// begun counts the transactions, and aborted has the numbers of those that were.
	begun   uint64
	aborted roaring64.Bitmap
	// live has the unfinished ones by number. bytes and roleBytes are their cost.
	live      map[uint64]*unfinished
	bytes     int
	roleBytes map[string]int

	unwritten []byte
}

func newMachine(index int, l limits) *machine {
	return &machine{index: index, limits: l, live: map[uint64]*unfinished{}, roleBytes: map[string]int{}}
}

func (m *machine) idOf(asked, number uint64) entry.Txn {
	return entry.Txn{Coordinator: asked, Sequence: number*catalog.MaxCoordinators + uint64(m.index)}
}

// forgotten returns the number up to which outcomes are no longer kept.
func (m *machine) forgotten() uint64 { return m.begun - min(m.begun, m.limits.remembered) }

// find returns a transaction's status, and the transaction if it is unfinished.
func (m *machine) find(id entry.Txn) (Status, *unfinished) {
	number := numberOf(id)
	switch u := m.live[number]; {
	case u != nil && u.id == id:
		return u.status, u
	case u != nil || number <= m.forgotten() || number > m.begun:
		return Unknown, nil
	case m.aborted.Contains(number):
		return Aborted, nil
	}
	return Committed, nil
}

// timeLeft is never more than the whole timeout, although the clock that set the
// deadline may have been far ahead of this one.
func (u *unfinished) timeLeft(now int64) time.Duration {
	return time.Duration(u.deadline-max(now, u.began)) * time.Millisecond
}

// reach is find for a request. It hides another role's transaction, and aborts one
// whose time is up.
func (m *machine) reach(id entry.Txn, from caller, now int64) (Status, *unfinished, error) {
	status, u := m.find(id)
	if status == Unknown || u != nil && u.role != from.Role && !from.Operator {
		return Unknown, nil, fmt.Errorf("%w: %v", ErrNotFound, id)
	}
	if status == Open && now >= u.deadline {
		m.expire(id)
		status = u.status
	}
	return status, u, nil
}

func (m *machine) checkRoom(role string, bytes int) error {
	switch {
	case m.roleBytes[role]+bytes > m.limits.roleBytes:
		return fmt.Errorf("%w: those of role %q fill its %d KiB at coordinator %d; commit or abort some", ErrLimit, role, m.limits.roleBytes>>10, m.index)
	case m.bytes+bytes > m.limits.bytes:
		return fmt.Errorf("%w: they fill the %d KiB of coordinator %d", ErrLimit, m.limits.bytes>>10, m.index)
	}
	return nil
}

// begin opens a transaction. asked becomes the first half of its id.
func (m *machine) begin(asked uint64, role string, now int64, timeout time.Duration) (*unfinished, error) {
	if err := m.checkRoom(role, transactionCost+len(role)); err != nil {
		return nil, err
	}
	m.emit(appendBegin(m.unwritten, m.begun+1, asked, role, now, now+timeout.Milliseconds()))
	return m.live[m.begun], nil
}

// add puts all of the participants in an open transaction, or none.
func (m *machine) add(id entry.Txn, from caller, now int64, participants []Participant) (*unfinished, error) {
	status, u, err := m.reach(id, from, now)
	if err != nil {
		return nil, err
	} else if status != Open {
		return u, ended(id, status)
	}
	fresh, bytes := map[Participant]struct{}{}, 0
	for _, p := range participants {
		_, held := u.participants[p]
		if _, repeated := fresh[p]; !held && !repeated {
			fresh[p], bytes = struct{}{}, bytes+p.cost()
		}
	}
	if len(u.participants)+len(fresh) > m.limits.participants {
		return u, fmt.Errorf("%w: %v may have %d partitions and subscriptions", ErrInvalid, id, m.limits.participants)
	} else if err := m.checkRoom(u.role, bytes); err != nil {
		return u, err
	}
	for p := range fresh {
		m.emit(appendAdd(m.unwritten, numberOf(id), p))
	}
	return u, nil
}

// end decides a transaction, or agrees with the decision that was made.
func (m *machine) end(id entry.Txn, from caller, now int64, commit bool) (*unfinished, error) {
	status, u, err := m.reach(id, from, now)
	switch {
	case err != nil:
	case status == Open:
		m.emit(appendDecide(m.unwritten, numberOf(id), commit))
	case status.Commits() != commit:
		err = ended(id, status)
	}
	return u, err
}

// expire aborts a transaction if it is open.
func (m *machine) expire(id entry.Txn) {
	if status, _ := m.find(id); status == Open {
		m.emit(appendDecide(m.unwritten, numberOf(id), false))
	}
}

// finish lets go of a transaction whose participants all have its decision.
func (m *machine) finish(id entry.Txn) { m.emit(appendFinish(m.unwritten, numberOf(id))) }

func ended(id entry.Txn, status Status) error {
	if status.Commits() {
		return fmt.Errorf("%w: %v was committed", ErrEnded, id)
	}
	return fmt.Errorf("%w: %v was aborted or timed out", ErrEnded, id)
}

func (m *machine) charge(u *unfinished, bytes int) {
	u.bytes += bytes
	m.bytes += bytes
	if m.roleBytes[u.role] += bytes; m.roleBytes[u.role] == 0 {
		delete(m.roleBytes, u.role)
	}
}
