package regional

import (
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// sight is what a feed has told its copy of what readers may see.
type sight struct {
	// decided is where the decided entries end, and version is that of the aborted.
	decided, version uint64
	terminated       bool
}

// tellVisibility sends the transactions that were aborted since the last call, and
// the topic's termination. It returns where the decided entries end.
func (f *feed) tellVisibility() (decided uint64) {
	v, version := f.topic.Visibility(f.sight.version)
	if v.Aborted != nil || v.Terminated != f.sight.terminated {
		f.line.Send(append(varint.Append(relay.Start(kindVisibility, 10+len(v.Aborted)), flagged(v.End, v.Terminated)), v.Aborted...))
		f.sight = sight{v.End, version, v.Terminated}
	}
	return v.End
}

// flagged puts a flag in the lowest bit of a number.
func flagged(n uint64, flag bool) uint64 {
	if flag {
		return n<<1 | 1
	}
	return n << 1
}

func readFlagged(d *varint.Decoder) (n uint64, flag bool) {
	n = d.Number()
	return n >> 1, n&1 != 0
}

// see takes in what the owner says that readers may see.
func (c *Copy) see(v topic.Visibility) error {
	if err := c.aborted.Apply(v.Aborted); err != nil {
		return err
	}
	c.update(func() {
		if c.decide(v.End); v.Terminated {
			c.terminated.Store(true)
		}
	})
	return nil
}

// decide lets readers have the entries below an offset. The caller holds mu.
func (c *Copy) decide(end uint64) {
	c.decided = max(c.decided, end)
	raise(&c.end, end)
}

// Terminated reports whether the end of Bounds is known to be final. It takes no lock.
func (c *Copy) Terminated() bool { return c.terminated.Load() }

// unpack appends the entries of those records that lie below decided, which falls
// between two.
func (c *Copy) unpack(into []entry.Entry, records []segment.Record, from, decided uint64, maxBytes int) ([]entry.Entry, error) {
	for len(records) > 0 && records[len(records)-1].Offset >= decided {
		records = records[:len(records)-1]
	}
	return c.aborted.Unpack(into, records, from, maxBytes)
}
