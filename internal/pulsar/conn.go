package pulsar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	protocolVersion = 21

	handshakeTimeout = 10 * time.Second
	// maxHandshake is the frame limit until CONNECT has been accepted.
	maxHandshake = 64 << 10
	// maxHandles is the most producers and consumers on one connection.
	maxHandles = 200_000
	// farewellTimeout bounds the wait for a last error to reach the client.
	farewellTimeout = 10 * time.Second
)

// goVersion matches how the official Go client names itself.
var goVersion = regexp.MustCompile(`^Pulsar[- ]Go`)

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

	// These belong to the reader.
	sends sendState
	acks  ackState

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
	watchers    watchState
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{
		server:      s,
		socket:      socket,
		done:        make(chan struct{}),
		producers:   make(map[uint64]*producer),
		consumers:   make(map[uint64]*consumer),
		detachments: make(map[uint64]detachment),
	}
	c.ctx, c.close = context.WithCancelCause(s.ctx)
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

	c.mu.Lock()
	c.stopOutput()
	c.stopPings()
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
	for _, ordinary := range []error{io.EOF, io.ErrUnexpectedEOF, context.Canceled, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(reason, ordinary) {
			level = slog.LevelDebug
		}
	}
	c.log(level, "closed a client connection", "reason", reason)
}

func (c *conn) read() error {
	reader := wire.NewReader(c.socket)
	reader.Limit = maxHandshake
	if err := c.socket.SetReadDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	var frame wire.Frame
	for {
		if err := reader.Fill(); errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("no CONNECT within %v", handshakeTimeout)
		} else if err != nil {
			return err
		}
		c.pings.heard.Store(true)
		for reader.Next(&frame) {
			if err := c.handle(&frame); err != nil {
				return err
			}
			reader.Limit = wire.MaxFrameSize
		}
		c.publish()
		if err := c.awaitRoom(); err != nil {
			return err
		}
	}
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
	size := len(frame.Body)
	switch frame.Type {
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
	default:
		return fmt.Errorf("%w: a connected client does not send command %v", errProtocol, frame.Type)
	}
	return c.awaitRoom()
}

func (c *conn) handshake(frame *wire.Frame) error {
	if frame.Type != pb.Command_CONNECT {
		return fmt.Errorf("%w: the first command is %v, not CONNECT", errProtocol, frame.Type)
	}
	command, err := frame.Decode()
	if err != nil {
		return err
	}
	connect := command.Connect
	c.connected = true
	c.clientVersion = fmt.Sprintf("%.200s", connect.GetClientVersion())
	c.goClient = goVersion.MatchString(c.clientVersion)
	c.proxied = connect.GetProxyToBrokerUrl() != ""
	c.reply(&pb.Command{Type: pb.Command_CONNECTED.Enum(), Connected: &pb.Connected{
		ServerVersion:   new(c.server.version()),
		ProtocolVersion: new(min(connect.GetProtocolVersion(), protocolVersion)),
		MaxMessageSize:  new(int32(wire.MaxMessageSize)),
		Features:        &pb.Features{PartitionsWithoutAutoCreation: new(true)},
	}})
	c.startPings()
	return c.socket.SetReadDeadline(time.Time{})
}

// checkHandles refuses one more producer or consumer at the limit. The caller
// holds mu.
func (c *conn) checkHandles() error {
	if len(c.producers)+len(c.consumers) >= maxHandles {
		return fmt.Errorf("%w: one connection may have %d producers and consumers", errNotAllowed, maxHandles)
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
