package topic

// entryBits is how much of an offset goes into the entry of a message id.
// Connectors pack an id into one number, with 28 bits for the entry.
const entryBits = 28

// Numbering turns the offsets of one incarnation of a topic into Pulsar's
// message ids. It is the topic's first ledger, the same on every broker.
type Numbering int64

// Numbering is that of the topic.
func (t *Topic) Numbering() Numbering { return Numbering(t.definition.LedgerBase) }

// MessageID returns the id of the entry at an offset.
func (n Numbering) MessageID(offset uint64) (ledger, entry int64) {
	return int64(n) + int64(offset>>entryBits), int64(offset & (1<<entryBits - 1))
}

// Offset is the inverse of MessageID, for a topic that ends at offset end.
// Clients name the place before a ledger's first entry as entry -1, so the
// result may be -1. ok is false for an id that the topic cannot have given.
func (n Numbering) Offset(ledger, entry int64, end uint64) (offset int64, ok bool) {
	base := int64(n)
	if ledger < base || ledger-base > int64(end>>entryBits) || entry < -1 || entry >= 1<<entryBits {
		return 0, false
	}
	return (ledger-base)<<entryBits + entry, true
}

// Numberings are all that one incarnation of a topic has had, the highest first. It
// gets a new one when its consumers may have seen higher ids in a linked cluster.
type Numberings []Numbering

// Offset is Numbering.Offset in whichever of them gave the id.
func (all Numberings) Offset(ledger, entry int64, end uint64) (offset int64, in Numbering, ok bool) {
	for _, n := range all {
		if offset, ok := n.Offset(ledger, entry, end); ok {
			return offset, n, true
		}
	}
	return 0, 0, false
}
