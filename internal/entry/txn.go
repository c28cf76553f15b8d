package entry

import "fmt"

// Txn names a transaction. The zero Txn is none.
type Txn struct {
	Coordinator, Sequence uint64
}

// String writes the id as Pulsar does.
func (t Txn) String() string { return fmt.Sprintf("(%d,%d)", t.Coordinator, t.Sequence) }
