package gateway

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// deadLetterRetry is the wait after the dead-letter topic has failed to take a message.
const deadLetterRetry = 5 * time.Second

var errEncrypted = errors.New("a message is encrypted; connect with cryptoFailureAction=CONSUME or DISCARD")

// push gives the client as many messages as it has room for.
func (c *consumer) push() {
	for c.socket.ctx.Err() == nil {
		if o := &c.opened; len(o.messages) > 0 {
			if !c.offer(o, &o.messages[0]) {
				return
			}
			o.messages = o.messages[1:]
			c.account.Moved()
			continue
		} else if c.opened = (opened{}); c.queue.Len() == 0 {
			return
		}
		e := c.queue.Pop()
		if e.do != nil {
			e.do()
			continue
		}
		c.consumed(&e)
		if f := e.tap.feed; f.current == e.tap && f.epoch == e.delivery.Epoch {
			if err := c.unpack(f, &e.delivery); err != nil {
				c.gateway.options.Logger.Warn("a WebSocket consumer passed over an entry that it could not read, and left it unacked",
					"topic", f.name, "subscription", c.options.Subscription, "offset", e.delivery.Offset, "error", err)
			}
			c.payForUnpacked()
		}
	}
}

// offer deals with one message, unless that must wait for the client.
func (c *consumer) offer(o *opened, m *batch.Message) bool {
	f, s := o.feed, slot{o.offset, int32(m.Index)}
	h := f.known[s]
	if !isUnacked(o.unacked, s.index) || h.state != unknown && h.state != wanted {
		return true
	}
	h.batchSize, h.chunks, h.redeliveries = o.batchSize, o.chunks, max(h.redeliveries, o.redeliveries)
	fresh := !f.hasHigh || s.after(f.high)
	id := messageID{partition: f.partition, index: s.index, batchSize: o.batchSize}
	id.ledger, id.entry = f.ids.MessageID(s.offset)
	switch {
	case h.state == unknown && !fresh && !c.options.Durable && c.options.Type == subscription.Exclusive:
		f.ack(s, h) // It was acked before the subscription was made again.
		return true
	case o.encrypted != nil && c.onEncrypted == cryptoFail:
		c.socket.end(errEncrypted)
		return false
	case h.state == unknown && c.known >= maxKnown && c.tidy():
		return false
	case o.encrypted != nil && c.onEncrypted == cryptoDiscard:
		c.ack(f, s, h)
	case c.deadLetters != "" && h.redeliveries > c.maxRedeliveries:
		c.set(f, s, h, dying, 0)
		c.bury(o, m, id)
	case c.pull && c.permits <= 0 || !c.pull && c.out >= c.window:
		return false
	default:
		if c.pull {
			c.permits--
		}
		if c.reader {
			c.out++
			f.ack(s, h)
		} else {
			c.set(f, s, h, atClient, c.ackTimeout)
		}
		c.send(o, m, id, h.redeliveries)
	}
	if fresh {
		f.high, f.hasHigh = s, true
	}
	return true
}

// tidy forgets the acked messages now that would be forgotten further down the
// queue, and reports whether too many are still known.
func (c *consumer) tidy() bool {
	c.queue.Remove(func(e event) bool {
		if e.do != nil {
			e.do()
		}
		return e.do != nil
	})
	return c.known >= maxKnown
}

func (c *consumer) send(o *opened, m *batch.Message, id messageID, redeliveries uint32) {
	c.socket.awaitRoom()
	buf := budget.GetBuffer(base64.StdEncoding.EncodedLen(len(m.Payload)) + keptBuffer/4)
	defer budget.PutBuffer(buf)
	frame := id.appendJSON(append(*buf, `{"messageId":`...))
	frame = base64.StdEncoding.AppendEncode(append(frame, `,"payload":"`...), m.Payload)
	frame = append(frame, `","properties":{`...)
	for i, p := range m.Properties {
		if i > 0 {
			frame = append(frame, ',')
		}
		frame = appendText(append(appendText(frame, p.Key), ':'), p.Value)
	}
	frame = appendTime(append(frame, `},"publishTime":`...), o.publishTime)
	frame = strconv.AppendUint(append(frame, `,"redeliveryCount":`...), uint64(redeliveries), 10)
	if m.EventTime != 0 {
		frame = appendTime(append(frame, `,"eventTime":`...), m.EventTime)
	}
	if m.HasKey {
		frame = appendText(append(frame, `,"key":`...), m.Key)
	}
	if o.encrypted != nil {
		frame = append(append(frame, `,"encryptionContext":`...), encryptionContext(o.encrypted)...)
	}
	c.socket.send(append(frame, '}'))
}

// encryptionContext is what a client needs to decrypt and unpack a payload.
func encryptionContext(m *pb.Metadata) []byte {
	keys := map[string]encryptionKey{}
	for _, key := range m.EncryptionKeys {
		keys[key.GetName()] = encryptionKey{key.Value, map[string]string{}}
		for _, p := range key.Properties {
			keys[key.GetName()].Metadata[p.GetKey()] = p.GetValue()
		}
	}
	context := map[string]any{
		"keys": keys, "param": m.EncryptionParameter, "algorithm": m.EncryptionAlgorithm, "batchSize": m.BatchSize,
		"compressionType": m.GetCompression().String(), "uncompressedMessageSize": m.GetUncompressedSize(),
	}
	data, _ := json.Marshal(context, anyText) // With that option, all of these encode.
	return data
}

// bury publishes a message to the dead-letter topic, and acks it once it is there.
func (c *consumer) bury(o *opened, m *batch.Message, id messageID) {
	f, s := o.feed, slot{o.offset, id.index}
	dead := &outgoing{payload: m.Payload, done: func(_ *outgoing, _ messageID, err error) {
		c.events.post(event{do: func() {
			if h := f.known[s]; h.state == dying && err == nil {
				c.ack(f, s, h)
			} else if h.state == dying && isRefusal(err) {
				c.socket.end(fmt.Errorf("dead-letter topic: %w", err))
			} else if h.state == dying {
				c.set(f, s, h, delayed, deadLetterRetry)
			}
		}})
	}}
	properties := map[string]string{"REAL_TOPIC": string(f.name), "REAL_SUBSCRIPTION": c.options.Subscription, "ORIGIN_MESSAGE_ID": id.String()}
	for _, p := range m.Properties {
		properties[p.Key] = p.Value
	}
	meta := &dead.metadata
	meta.Properties, meta.OrderingKey = propertiesOf(properties), slices.Clone(m.OrderingKey)
	if m.HasKey {
		meta.PartitionKey, meta.PartitionKeyIsBase64 = new(m.Key), new(m.KeyIsBase64)
	}
	if m.EventTime != 0 {
		meta.EventTime = new(uint64(m.EventTime))
	}
	if m.NullValue {
		meta.NullValue = new(true)
	}
	if e := o.encrypted; e != nil {
		meta.EncryptionKeys, meta.EncryptionAlgorithm, meta.EncryptionParameter = e.EncryptionKeys, e.EncryptionAlgorithm, e.EncryptionParameter
		meta.Compression, meta.UncompressedSize, meta.BatchSize = e.Compression, e.UncompressedSize, e.BatchSize
	}
	var err error
	if c.graveyard == nil {
		how := publishing{timeout: sendTimeout}
		how.info.Address, how.info.Encrypted = c.RemoteAddr, o.encrypted != nil
		if _, err = c.gateway.options.Schemas.AdmitProducer(c.socket.ctx, c.deadLetters, nil); err == nil {
			c.graveyard, err = c.gateway.newPublisher(c.socket.ctx, c.deadLetters, how)
		}
	}
	if err == nil {
		err = c.graveyard.submit(c.socket.ctx, dead, len(m.Payload)+meta.SizeVT())
	}
	if err != nil {
		c.socket.end(fmt.Errorf("dead-letter topic: %w", err))
	}
}
