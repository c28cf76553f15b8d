package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const (
	maxWindow    = 1000
	maxCommand   = 16 << 10
	defaultDelay = time.Minute
)

// What to do with an encrypted message.
const (
	cryptoFail = iota
	cryptoDiscard
	cryptoConsume
)

// consuming says how a consumer or a reader works.
type consuming struct {
	Request
	options subscription.Options
	// window is the most messages that the client may hold, unless it pulls.
	window int
	pull   bool
	// A reader acks each message as it is sent. after is where it starts, if at an id.
	reader bool
	after  *messageID
	// ackTimeout is 0 for none.
	ackTimeout, nackDelay time.Duration
	// deadLetters, if set, takes the messages that have come back more than maxRedeliveries times.
	deadLetters     names.Topic
	maxRedeliveries uint32
	onEncrypted     int
}

func (q *query) consuming(r Request, nameOption string) consuming {
	return consuming{
		Request:     r,
		options:     subscription.Options{Name: cmp.Or(q.name(nameOption), rand.Text()[:8]), Address: r.RemoteAddr, ClientVersion: clientVersion},
		window:      min(max(q.count("receiverQueueSize", maxWindow, 0), 1), maxWindow),
		onEncrypted: q.choice("cryptoFailureAction", "FAIL", "DISCARD", "CONSUME"),
	}
}

// ServeConsumer is ServeProducer for a consumer of the named subscription.
func (g *Gateway) ServeConsumer(w http.ResponseWriter, r Request, name string) error {
	q := query{Values: r.URL.Query(), err: names.CheckText("subscription", name)}
	how := q.consuming(r, "consumerName")
	o := &how.options
	o.Subscription, o.Priority = name, int32(q.count("priorityLevel", 0, 0))
	o.Type = subscription.Type(q.choice("subscriptionType", "Exclusive", "Shared", "Failover", "Key_Shared"))
	o.Durable = q.choice("subscriptionMode", "Durable", "NonDurable") == 0
	if q.choice("subscriptionInitialPosition", "Latest", "Earliest") == 0 {
		o.Start = subscription.Latest
	}
	how.pull, how.ackTimeout, how.nackDelay = q.flag("pullMode"), q.millis("ackTimeoutMillis", 0), q.millis("negativeAckRedeliveryDelay", defaultDelay)
	if how.maxRedeliveries = uint32(q.count("maxRedeliverCount", 0, 1)); how.maxRedeliveries == 0 && q.Has("deadLetterTopic") {
		q.refuse("deadLetterTopic needs maxRedeliverCount")
	}
	err := q.err
	if err == nil && how.maxRedeliveries > 0 {
		if how.deadLetters, err = names.ParseTopic(cmp.Or(q.Get("deadLetterTopic"), fmt.Sprintf("%s-%s-DLQ", r.Topic, name))); err == nil {
			how.Allowed = func() error { return cmp.Or(r.Allowed(), r.MayProduce(how.deadLetters)) }
			err = how.Allowed()
		}
	}
	if err != nil {
		return err
	}
	return g.serve(w, r.Request, func(ctx context.Context, end func(error)) (session, error) { return g.subscribe(ctx, how, end) })
}

// ServeReader is ServeProducer for a reader.
func (g *Gateway) ServeReader(w http.ResponseWriter, r Request) error {
	q := query{Values: r.URL.Query()}
	how := q.consuming(r, "readerName")
	how.reader, how.options.Subscription = true, "reader-"+rand.Text()
	switch from := q.Get("messageId"); from {
	case "earliest":
	case "latest", "":
		how.options.Start = subscription.Latest
	default:
		data, err := decodeOption(from)
		id, idErr := parseID(data)
		switch {
		case err != nil || idErr != nil:
			q.refuse("messageId must be earliest, latest or the id of a message, not %.60q", from)
		case id.ledger == math.MaxInt64:
			how.options.Start = subscription.Latest
		case id.ledger >= 0:
			how.after = &id
		}
	}
	if q.err != nil {
		return q.err
	}
	return g.serve(w, r.Request, func(ctx context.Context, end func(error)) (session, error) { return g.subscribe(ctx, how, end) })
}

func (g *Gateway) subscribe(ctx context.Context, how consuming, end func(error)) (session, error) {
	partitions, err := g.options.Catalog.PartitionsOnUse(ctx, how.Topic)
	if err != nil {
		return session{}, err
	} else if partitions > 0 && how.after != nil {
		return session{}, invalid("%s has partitions; to start at a messageId, read one of them", how.Topic)
	}
	c := &consumer{
		consuming: how, gateway: g, partitioned: partitions > 0,
		events: newMailbox[event](), commands: make(chan command, 128), released: make(chan struct{}),
	}
	c.account = g.options.Memory.Client(end)
	if err := c.open(ctx, max(partitions, 1), how.options.Start); err != nil {
		c.release()
		return session{}, err
	}
	return session{maxFrame: maxCommand, allowed: how.Allowed, run: c.run, release: c.release}, nil
}
