package check

// Txn is a transaction that acks messages and sends others. Nobody may see what it
// sent before Committing. From then on all of it takes effect or none, and after
// Committed all. An abort needs no call.
type Txn struct {
	checker     *Checker
	sent, taken []place
	committing  bool
	// effective says that it is known to have committed, by the answer or by a sighting.
	effective bool
}

// place is a message of a log.
type place struct {
	log   *Log
	index int
}

// Begin starts the history of a transaction.
func (c *Checker) Begin() *Txn { return &Txn{checker: c} }

// Takes says that the transaction is about to ack a message. All that do so on one log
// must use one subscription, and send something before they commit.
func (t *Txn) Takes(l *Log, m Message) {
	const who = "a transaction"
	t.checker.mu.Lock()
	defer t.checker.mu.Unlock()
	if index, ok := l.identify(m, who); ok {
		l.sighted(index, m.ID, who)
		t.taken = append(t.taken, place{l, index})
	}
}

// Committing says that the commit is about to be asked for. Every send must have its ack.
func (t *Txn) Committing() {
	t.checker.mu.Lock()
	defer t.checker.mu.Unlock()
	t.committing = true
}

// Committed says that the queue has confirmed the commit.
func (t *Txn) Committed() {
	t.checker.mu.Lock()
	defer t.checker.mu.Unlock()
	for _, p := range t.sent {
		p.log.promise(p.index)
	}
	t.takeEffect()
}

func (t *Txn) sighted(p place, who string) {
	if t.committing {
		t.takeEffect()
	} else {
		t.checker.report(Uncommitted, "%s reached %s", p.log.describe(p.index), who)
	}
}

func (t *Txn) takeEffect() {
	if t.effective {
		return
	}
	t.effective = true
	for _, p := range t.taken {
		if p.log.taken[p.index] {
			t.checker.report(Duplicated, "%s was acked by two transactions that committed", p.log.describe(p.index))
		}
		p.log.taken[p.index] = true
	}
}

// Untaken describes the messages of the final log that no committed transaction has acked.
func (l *Log) Untaken() (messages []string) {
	l.checker.mu.Lock()
	defer l.checker.mu.Unlock()
	for _, index := range l.final {
		if !l.taken[index] {
			messages = append(messages, l.describe(index))
		}
	}
	return messages
}
