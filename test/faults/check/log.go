package check

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// ID is a message id. Batch is 0 for a message that is not in a batch.
type ID struct {
	Ledger, Entry int64
	Batch         int32
}

// Compare orders ids as the log does.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Ledger, other.Ledger), cmp.Compare(id.Entry, other.Entry), cmp.Compare(id.Batch, other.Batch))
}

func (id ID) String() string { return fmt.Sprintf("%d:%d:%d", id.Ledger, id.Entry, id.Batch) }

// Message is a message as a client has it.
type Message struct {
	ID      ID
	Key     string
	Payload []byte
}

// Log is the history of a plain topic or of one partition.
type Log struct {
	checker       *Checker
	name          string
	topic         string // what payloads are made of: the name, less the cluster
	copies        []*Log // the log in each cluster, this one included
	producers     []*Producer
	subscriptions []*Subscription
	sent          []sent

	final []int // indexes into sent, in the log's order
	last  ID    // of the latest call to Holds
	// highest has, by producer, the highest sequence number in the final log so far.
	highest map[int]int
	// taken has the messages that a committed transaction has acked, by index into sent.
	taken map[int]bool
}

// sent is what is known of one message.
type sent struct {
	producer, sequence int
	key                string
	txn                *Txn
	id                 ID
	hasID, acked, held bool
}

// Log starts the history of a log. Names must differ.
func (c *Checker) Log(name string) *Log {
	l := &Log{checker: c, name: name, topic: name, highest: map[int]int{}, taken: map[int]bool{}}
	l.copies = []*Log{l}
	return l
}

// Copies starts the histories of a log that clusters copy to each other in a full
// mesh. Each has its own ids, order and subscriptions, and must hold what was sent to any.
func (c *Checker) Copies(name string, clusters ...string) []*Log {
	copies := make([]*Log, len(clusters))
	for i, cluster := range clusters {
		copies[i] = c.Log(name + " in " + cluster)
		copies[i].topic, copies[i].copies = name, copies
	}
	return copies
}

// Producer is a sender whose messages must keep their order in one log.
type Producer struct {
	log      *Log
	name     string
	number   int
	messages []int // indexes into the log's sent, by sequence
}

// Producer adds a producer.
func (l *Log) Producer(name string) *Producer {
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	p := &Producer{log: l, name: name, number: len(l.producers)}
	for _, each := range l.copies {
		each.producers = append(each.producers, p)
	}
	return p
}

// Send returns the payload of the producer's next message, and the function to
// call if the queue acks it. A message that is never acked may be kept or not.
func (p *Producer) Send(key string) (payload []byte, acked func(ID)) { return p.SendIn(nil, key) }

// SendIn is Send in a transaction, if that is not nil. An ack then promises nothing yet.
func (p *Producer) SendIn(txn *Txn, key string) (payload []byte, acked func(ID)) {
	l := p.log
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	index, sequence := len(l.sent), len(p.messages)
	for _, each := range l.copies {
		each.sent = append(each.sent, sent{producer: p.number, sequence: sequence, key: key, txn: txn})
	}
	if txn != nil {
		txn.sent = append(txn.sent, place{l, index})
	}
	p.messages = append(p.messages, index)
	return l.payload(p.number, sequence), func(id ID) {
		l.checker.mu.Lock()
		defer l.checker.mu.Unlock()
		if txn == nil {
			l.promise(index)
		}
		l.located(index, id, "its producer")
	}
}

// promise says that a message must be in every copy of the log.
func (l *Log) promise(index int) {
	for _, each := range l.copies {
		each.sent[index].acked = true
	}
}

// payload varies in length, up to a few hundred bytes.
func (l *Log) payload(producer, sequence int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%d %d %s;", producer, sequence, l.topic), 1+sequence%7)
}

// identify finds the message that a client has, or reports that there is none.
func (l *Log) identify(m Message, who string) (index int, ok bool) {
	if fields := bytes.SplitN(m.Payload, []byte(" "), 3); len(fields) == 3 {
		// A number that does not parse gives a payload that differs.
		producer, _ := strconv.Atoi(string(fields[0]))
		sequence, _ := strconv.Atoi(string(fields[1]))
		if uint(producer) < uint(len(l.producers)) && uint(sequence) < uint(len(l.producers[producer].messages)) {
			index = l.producers[producer].messages[sequence]
			if m.Key == l.sent[index].key && bytes.Equal(m.Payload, l.payload(producer, sequence)) {
				return index, true
			}
		}
	}
	l.checker.report(Invented, "%s: %s has %.60q with key %q at %v", l.name, who, m.Payload, m.Key, m.ID)
	return 0, false
}

// sighted notes that the queue has given out a message.
func (l *Log) sighted(index int, id ID, who string) {
	l.located(index, id, who)
	if txn := l.sent[index].txn; txn != nil {
		txn.sighted(place{l, index}, who)
	}
}

func (l *Log) located(index int, id ID, who string) {
	if s := &l.sent[index]; !s.hasID {
		s.id, s.hasID = id, true
	} else if s.id != id {
		l.checker.report(IDChanged, "%s is at %v for %s", l.describe(index), id, who)
	}
}

func (l *Log) describe(index int) string {
	s := &l.sent[index]
	return fmt.Sprintf("%s: message %d of %s (id %v)", l.name, s.sequence, l.producers[s.producer].name, s.id)
}

// Holds gives the next message of the final log, which is read from its start:
// once nothing more is sent, or well behind the producers.
func (l *Log) Holds(m Message) {
	const who = "the final log"
	c := l.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(l.final) > 0 && m.ID.Compare(l.last) <= 0 {
		c.report(Reordered, "%s: id %v follows %v in %s", l.name, m.ID, l.last, who)
	}
	l.last = m.ID
	index, ok := l.identify(m, who)
	if !ok {
		return
	}
	if l.sent[index].held {
		c.report(Duplicated, "%s is also at %v", l.describe(index), m.ID)
		return
	}
	l.sighted(index, m.ID, who)
	l.sent[index].held = true
	l.final = append(l.final, index)
	s := &l.sent[index]
	if s.sequence < l.highest[s.producer] {
		c.report(Reordered, "%s follows its message %d", l.describe(index), l.highest[s.producer])
	}
	l.highest[s.producer] = max(l.highest[s.producer], s.sequence)
}

// Skipped counts the acked messages that the final log so far has passed over: it holds
// a later one of their producer. Compare will find each lost, or Holds reordered.
func (l *Log) Skipped() (count int) {
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	for _, s := range l.sent {
		if s.acked && !s.held && s.sequence < l.highest[s.producer] {
			count++
		}
	}
	return count
}

// Spent says whether every subscription, in every cluster, has consumed a message.
func (l *Log) Spent(m Message) bool {
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	index, ok := l.identify(m, "the final log")
	for _, each := range l.copies {
		for _, sub := range each.subscriptions {
			ok = ok && sub.fate(index).consumed
		}
	}
	return ok
}

// CompareView checks what a reader of the compacted log got against the final log.
func (l *Log) CompareView(view []Message) {
	const who = "the compacted view"
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	got, want := map[string]int{}, map[string]int{}
	for _, m := range view {
		if index, ok := l.identify(m, who); ok {
			l.sighted(index, m.ID, who)
			got[m.Key] = index
		}
	}
	for _, index := range l.final {
		want[l.sent[index].key] = index
	}
	for key, index := range want {
		if have, ok := got[key]; !ok || have != index {
			l.checker.report(Stale, "%s is the latest of key %q, and not in %s", l.describe(index), key, who)
		}
	}
}

// Compare checks the final log, now whole, against what producers were told and
// consumers saw. Its copies must be whole too.
func (l *Log) Compare() {
	c := l.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	for index, s := range l.sent {
		if s.held {
			continue
		}
		switch {
		case s.acked:
			c.report(Lost, "%s", l.describe(index))
		case s.txn != nil && s.txn.effective:
			c.report(Torn, "%s is missing, and others of its transaction are not", l.describe(index))
		case slices.ContainsFunc(l.copies, func(other *Log) bool { return other.sent[index].held }):
			c.report(Lost, "%s is only in another cluster", l.describe(index))
		}
		for _, sub := range l.subscriptions {
			if sub.fate(index).arrived != 0 {
				c.report(Vanished, "%s was seen by %s", l.describe(index), sub.name)
				break
			}
		}
	}
}

// Drained says whether every subscription has consumed the whole final log.
func (l *Log) Drained() bool {
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	for _, sub := range l.subscriptions {
		for i := len(l.final) - 1; i >= 0; i-- {
			if !sub.fate(l.final[i]).consumed {
				return false
			}
		}
	}
	return true
}

// Finish checks each subscription against the final log, once it has had time to drain.
func (l *Log) Finish() {
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	for _, sub := range l.subscriptions {
		sub.finish()
	}
}
