package pulsar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// farewellTimeout bounds the wait for a last error to reach the client.
	farewellTimeout = 10 * time.Second
)

// conn is one client connection.
type conn struct {
	server *Server
	socket net.Conn
	// ctx ends when the connection starts to close; its cause says why.
	ctx   context.Context
	close context.CancelCauseFunc
	// done is closed once all producers and consumers are detached.
	done chan struct{}

	// These are set by the handshake.
	connected     bool
	clientVersion string
	goClient      bool
	proxied       bool // the client dialled another address than the broker it wants
	maxMessage    int  // what CONNECTED announced
	id            auth.Identity
	// vouched says that another broker has set id.
	vouched bool

	// These belong to the reader.
	sends sendState
	acks  ackState
	// leave gives back the connection's place in a quota.
	leave   func()
	handles holding
	in      input
	// caughtUp is when a refusal last waited for the catalog.
	caughtUp time.Time

	// ackReceipts counts the acks that wait to be answered.
	ackReceipts atomic.Int32

	mu        sync.Mutex
	producers map[uint64]*producer
	consumers map[uint64]*consumer
	// detachments are the producers that the server lately closed, by id.
	detachments map[uint64]detachment
	out         output
	pings       pingState
	requests    requestQueue
	ended       endedTxns
	login       login
	// watched are the namespaces of the topic watchers, by id.
	watched  map[uint64]string
	watchers watchState
}

func newConn(s *Server, socket net.Conn, leave func()) *conn {
	c := &conn{
		server:      s,
		socket:      socket,
		leave:       leave,
		done:        make(chan struct{}),
		producers:   make(map[uint64]*producer),
		consumers:   make(map[uint64]*consumer),
		detachments: make(map[uint64]detachment),
	}
	c.ctx, c.close = context.WithCancelCause(s.ctx)
	c.handles.quota = s.handles
	c.in = input{conn: c, account: s.options.Memory.Client(c.close)}
	c.out.account = s.options.Memory.Client(c.close)
	c.out.account.Watch(socket)
	c.out.progress.L = &c.mu
	return c
}

// serve reads until the connection ends, then lets go of all that it held.
func (c *conn) serve() {
	context.AfterFunc(c.ctx, func() {
		_ = c.socket.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.stopOutput()
	})
	c.close(c.read())
	c.logEnd(context.Cause(c.ctx))
	c.leave()
	c.handles.set(c.role(), 0)
	c.in.account.Close()
	c.out.account.Close()
	c.server.rights.remove(c)

	c.mu.Lock()
	c.stopOutput()
	c.stopPings()
	if c.login.timer != nil {
		c.login.timer.Stop()
	}
	producers, consumers := c.producers, c.consumers
	c.producers, c.consumers = nil, nil
	c.mu.Unlock()
	// Those that are still being created find themselves gone from the maps.
	for _, p := range producers {
		if p.handle != nil {
			p.handle.Abandon()
		}
	}
	for _, k := range consumers {
		if k.handle != nil {
			k.handle.Close()
		}
	}
	close(c.done)
}

func (c *conn) log(level slog.Level, message string, args ...any) {
	args = append(args, "address", c.socket.RemoteAddr().String(), "client", c.clientVersion)
	c.server.options.Logger.Log(context.Background(), level, message, args...)
}

func (c *conn) logEnd(reason error) {
	level := slog.LevelWarn
	for _, ordinary := range []error{io.EOF, io.ErrUnexpectedEOF, context.Canceled, io.ErrClosedPipe, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(reason, ordinary) {
			level = slog.LevelDebug
		}
	}
	c.log(level, "closed a client connection", "reason", reason)
}

func (c *conn) read() error {
	reader := wire.NewReader(&c.in)
	reader.Limit, reader.Reserve = maxHandshake, c.in.reserve
	if err := c.socket.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	var frame wire.Frame
	for {
		if err := reader.Fill(); errors.Is(err, wire.ErrTooLarge) {
			return c.dismiss(err)
		} else if err != nil {
			return err
		}
		for reader.Next(&frame) {
			if err := c.handle(&frame); err != nil {
				return err
			}
			reader.Limit = c.maxFrame()
			c.in.account.Moved()
		}
		c.publish()
		if err := c.pace(); err != nil {
			return err
		}
	}
}

// pace counts what the connection holds, and waits if it has too much unread.
func (c *conn) pace() error {
	if replies := c.recount(); replies >= minWindow {
		return c.awaitRoom()
	}
	return context.Cause(c.ctx)
}

// handle acts on one frame. An error closes the connection.
func (c *conn) handle(frame *wire.Frame) error {
	if !c.connected {
		return c.handshake(frame)
	}
	switch frame.Type {
	case pb.Command_SEND:
		return c.send(frame)
	case pb.Command_ACK:
		return c.ack(frame)
	case pb.Command_FLOW:
		return c.flow(frame)
	case pb.Command_PING:
		c.pong()
		return nil
	case pb.Command_PONG:
		c.ponged()
		return nil
	}

	// The other commands may depend on the sends before them.
	c.publish()
	command, err := frame.Decode()
	if err != nil {
		return err
	}
	changes := c.server.rights.changes.Load()
	if err := c.authorize(command); err != nil {
		answer := denial(command, err)
		if answer == nil {
			return err
		}
		c.logRefusal(err)
		c.reply(answer)
	} else if err := c.dispatch(command, len(frame.Body)); err != nil {
		return err
	}
	if c.server.rights.changes.Load() != changes {
		c.server.rights.again() // A review may have come between the check and what it let in.
	}
	return c.pace()
}

// dispatch acts on a command that is allowed.
func (c *conn) dispatch(command *pb.Command, size int) error {
	switch command.GetType() {
	case pb.Command_AUTH_RESPONSE:
		return c.refresh(command.AuthResponse)
	case pb.Command_PARTITIONED_METADATA:
		c.partitions(command.Partitions, size)
	case pb.Command_LOOKUP:
		c.lookup(command.Lookup, size)
	case pb.Command_GET_TOPICS_OF_NAMESPACE:
		c.listTopics(command.Topics)
	case pb.Command_PRODUCER:
		c.createProducer(command.Producer, size)
	case pb.Command_CLOSE_PRODUCER:
		c.closeProducer(command.CloseProducer)
	case pb.Command_SUBSCRIBE:
		c.subscribe(command.Subscribe, size)
	case pb.Command_CLOSE_CONSUMER:
		c.closeConsumer(command.CloseConsumer)
	case pb.Command_UNSUBSCRIBE:
		c.unsubscribe(command.Unsubscribe, size)
	case pb.Command_REDELIVER_UNACKNOWLEDGED_MESSAGES:
		c.redeliver(command.Redeliver)
	case pb.Command_SEEK:
		c.seek(command.Seek, size)
	case pb.Command_GET_LAST_MESSAGE_ID:
		c.lastMessageID(command.LastMessageId, size)
	case pb.Command_CONSUMER_STATS:
		c.consumerStats(command.ConsumerStats, size)
	case pb.Command_GET_SCHEMA:
		c.fetchSchema(command.FetchSchema, size)
	case pb.Command_GET_OR_CREATE_SCHEMA:
		c.registerSchema(command.RegisterSchema, size)
	case pb.Command_TC_CLIENT_CONNECT_REQUEST, pb.Command_NEW_TXN, pb.Command_ADD_PARTITION_TO_TXN,
		pb.Command_ADD_SUBSCRIPTION_TO_TXN, pb.Command_END_TXN:
		c.transact(command, size)
	case pb.Command_WATCH_TOPIC_LIST:
		c.watchTopics(command.WatchTopics, size)
	case pb.Command_WATCH_TOPIC_LIST_CLOSE:
		c.closeWatcher(command.WatchTopicsClose)
	}
	return nil
}

// maxEntry leaves room in a frame for the MESSAGE command that will carry the
// entry, which is longer than its SEND was.
func (c *conn) maxEntry() int { return c.maxFrame() - 128 }

// maxFrame is the largest frame in either direction.
func (c *conn) maxFrame() int { return c.maxMessage + wire.FramePadding }

// maxProperties bounds what a producer or consumer says of itself, which is kept
// while it is attached, and shown in stats.
const maxProperties = 16 << 10

func checkProperties(whose string, properties []*pb.Property) error {
	size := 0
	for _, property := range properties {
		size += len(property.GetKey()) + len(property.GetValue()) + 2
	}
	if size > maxProperties {
		return fmt.Errorf("%w: the %s's properties take %d bytes; the limit is %d", errNotAllowed, whose, size, maxProperties)
	}
	return nil
}

func propertyMap(properties []*pb.Property) map[string]string {
	if len(properties) == 0 {
		return nil
	}
	m := make(map[string]string, len(properties))
	for _, property := range properties {
		m[property.GetKey()] = property.GetValue()
	}
	return m
}
