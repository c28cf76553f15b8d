package gateway

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// consumer is a WebSocket session that consumes or reads.
type consumer struct {
	consuming
	gateway     *Gateway
	partitioned bool
	socket      *socket
	events      *mailbox[event]
	commands    chan command
	helpers     sync.WaitGroup
	released    chan struct{}
	// prefetched is the size of the entries in events and queue. starved says that
	// a subscription waits for that to fall.
	prefetched atomic.Int64
	starved    atomic.Bool
	// account pays for those entries, the opened one and the partials.
	account *budget.Account

	// The rest belongs to run.
	feeds []*feed
	// queue holds the entries that follow the opened one.
	queue  fifo.Queue[event]
	opened opened
	// out counts the messages that take up the window, and known all that feeds know.
	out, known int
	permits    int64
	// due is when the next message may have to be redelivered, or zero.
	due time.Time
	// alarm is armed while there is a due time or an ack to make durable.
	alarm      *time.Timer
	armed      bool
	assembling int // the size of the feeds' partials
	unpacked   int // what the account has been told of those and the opened entry
	graveyard  *publisher
}

// command is a frame from the client.
type command struct {
	Type    string     `json:"type"`
	Data    binaryText `json:"messageId"`
	Permits *int32     `json:"permitMessages"`
	id      messageID
}

func (c *consumer) receive(frame []byte) (err error) {
	var given command
	if err := json.Unmarshal(frame, &given, lenient); err != nil {
		return invalid("the frame is not the JSON of a command: %s", err)
	}
	switch kind := given.Type; {
	case kind == "isEndOfTopic", c.reader, kind == "unsubscribe":
	case kind == "permit":
		if given.Permits == nil || *given.Permits < 0 {
			return invalid("a permit needs permitMessages, which is not negative")
		}
	default:
		if given.id, err = parseID(given.Data.data); err != nil || given.Data.err != nil {
			return cmp.Or(err, invalid("messageId is not base64"))
		}
	}
	select {
	case c.commands <- given:
	case <-c.socket.ctx.Done():
	}
	return nil
}

func (c *consumer) run(s *socket) {
	c.account.Watch(s.out.Conn) // Its entries wait for the same client.
	c.socket, c.alarm = s, time.NewTimer(time.Hour)
	c.alarm.Stop()
	c.helpers.Go(func() { s.read(c.receive) })
	var recount <-chan time.Time
	if c.partitioned {
		recount = time.Tick(tick)
	}
	var events []event
	for s.ctx.Err() == nil {
		select {
		case <-s.ctx.Done():
		case <-c.events.ready:
		case given := <-c.commands:
			c.obey(given)
		case <-c.alarm.C:
			c.armed = false
			c.redeliverDue()
			c.syncAcks()
		case <-recount:
			if err := c.open(s.ctx, c.gateway.recount(s.ctx, c.Topic, len(c.feeds)), subscription.Earliest); err != nil {
				s.end(err)
			}
		}
		for range len(c.commands) {
			c.obey(<-c.commands)
		}
		events = c.events.take(events)
		for _, e := range events {
			if e.do != nil {
				e.do()
			} else {
				c.queue.Push(e)
			}
		}
		c.push()
		c.payForUnpacked()
		c.report()
	}
	// The client's last acks count, and so do the messages that are on their way to the dead-letter topic.
	c.helpers.Wait()
	for range len(c.commands) {
		c.obey(<-c.commands)
	}
	if c.graveyard != nil {
		c.graveyard.close(farewell)
	}
	for _, e := range c.events.take(nil) {
		if e.do != nil {
			e.do()
		}
	}
}

func (c *consumer) release() {
	for _, f := range c.feeds {
		if f.flush(); f.current != nil {
			f.current.handle.Close()
		}
	}
	c.account.Close()
	close(c.released)
}

// report sends the subscriptions their acks and permits.
func (c *consumer) report() {
	resume := c.prefetched.Load() < int64(c.prefetchLimit()/2) && c.starved.Swap(false)
	for _, f := range c.feeds {
		if f.flush(); f.current == nil {
			continue
		}
		if f.owed > c.window/4 {
			f.current.handle.Flow(uint32(f.owed))
			f.owed = 0
		}
		if resume {
			f.current.handle.Resume()
		}
		if len(f.unsynced) > 0 && f.syncing == nil {
			c.arm()
		}
	}
	if !c.due.IsZero() {
		c.arm()
	}
}

func (c *consumer) obey(given command) {
	var err error
	switch kind := given.Type; {
	case kind == "isEndOfTopic":
		c.socket.send(fmt.Appendf(nil, `{"endOfTopic":%t}`, c.atEnd()))
	case c.reader:
		c.out = max(c.out-1, 0)
	case kind == "permit":
		c.permits += int64(*given.Permits)
	case kind == "unsubscribe":
		err = c.unsubscribe()
	case kind == "negativeAcknowledge":
		err = c.answer(given.id, false)
	case kind == "" || kind == "ack" || kind == "acknowledge":
		err = c.answer(given.id, true)
	default:
		err = invalid("there is no command %.40q", kind)
	}
	if err != nil {
		c.socket.end(err)
	}
}

// atEnd reports whether the topic is terminated, and all of it is known to be acked.
func (c *consumer) atEnd() bool {
	ctx, cancel := context.WithTimeout(c.socket.ctx, attachTimeout)
	defer cancel()
	for _, f := range c.feeds {
		if f.flush(); f.current == nil {
			return false
		} else if _, err := f.current.topic.CatchUp(ctx); err != nil || !f.current.topic.Terminated() {
			return false
		} else if last, err := f.current.handle.Last(ctx); err != nil || last.Found && last.Floor <= last.Offset {
			return false
		}
	}
	return true
}

// unsubscribe also works for a client that closes right after asking.
func (c *consumer) unsubscribe() error {
	ctx, cancel := context.WithTimeout(c.gateway.ctx, attachTimeout)
	defer cancel()
	for _, f := range c.feeds {
		if f.current == nil {
			return fmt.Errorf("%s is moving; connect and unsubscribe again", f.name)
		} else if err := f.current.handle.Unsubscribe(ctx, false); err != nil {
			return err
		}
	}
	return errFinished
}
