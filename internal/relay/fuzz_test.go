package relay

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// heard stands at the far end of a line, and keeps what it is told.
type heard struct {
	Consumer
	sends []topic.Send
	acks  []subscription.Position
}

func (*heard) Start()                                  {}
func (*heard) Flow(uint32)                             {}
func (*heard) Redeliver([]uint64)                      {}
func (*heard) RedeliverAll(uint64)                     {}
func (h *heard) Ack(acks []subscription.Position)      { h.acks = acks }
func (h *heard) AckCumulative(p subscription.Position) { h.acks = append(h.acks, p) }

type heardProducer struct {
	Producer
	far *heard
}

func (heardProducer) Settle(uint64)                {}
func (heardProducer) Repeat()                      {}
func (h heardProducer) Publish(sends []topic.Send) { h.far.sends = slices.Clone(sends) }

// The first byte of an input is its kind.
func FuzzMessages(f *testing.F) {
	position := subscription.Position{Offset: 7, Unacked: []int64{5}}
	seeds := [][]byte{
		varint.AppendBlob(varint.Append(Start(kindSends, 0), 1, 2, 3, 1<<flagBits, 4, 5), "0123456789"),
		errorTable.Append(varint.Append(Start(kindReceipts, 0), 1, 1, 8, 2, 2, 0), topic.ErrTerminated),
		varint.Append(Start(kindGrant, 0), 1, 2, 3), position.Append(Start(kindAck, 0)), varint.Append(position.Append(append(Start(kindDeliver, 0), 100)), 1, 2),
	}
	fuzztest.Run(f, seeds, func(t *testing.T, message []byte) {
		if len(message) == 0 {
			return
		}
		tell := func(receive func(Kind, *varint.Decoder) error) error {
			d := varint.Decoder{Rest: message[1:]}
			return errors.Join(receive(Kind(message[0]), &d), d.Err)
		}
		line, far := &Line{Peer: &netmap.Node{}}, new(heard)
		producer, err := ServeProducer(line, func(topic.ProducerSink) (Producer, error) { return heardProducer{far: far}, nil })
		require.NoError(t, err)
		if tell(producer.Message) != nil {
			require.Empty(t, far.sends)
		}
		for _, s := range far.sends {
			require.True(t, s.Messages > 0 && len(s.Data) >= entry.HeaderSize)
		}
		if tell((&farConsumer{consumer: far}).receive) != nil {
			require.Empty(t, far.acks)
		}
		_ = tell((&nearProducer{line: line}).receive)
		if draining := (&nearConsumer{drained: make(chan struct{})}); len(message) < maxWaiting && tell(draining.receive) != nil {
			require.Empty(t, draining.waiting)
		}
		_ = line.readError(&varint.Decoder{Rest: message})
	})
}
