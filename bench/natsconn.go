package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
)

// natsConn speaks NATS's text protocol directly, so that its load costs as
// little to make as that of the other systems.
type natsConn struct {
	socket net.Conn
	detach func() bool
	reader *bufio.Reader
	// inbox starts every reply subject. It ends with a dot.
	inbox                string
	subject, reply, body []byte // of the latest message
}

// natsReply holds the fields of JetStream's replies that the benchmark reads.
type natsReply struct {
	// Type is "ack" for a fast batch's progress, which reaches to Sequence.
	Type     string `json:"type"`
	Sequence int64  `json:"seq"`
	// Count is the size of a committed batch.
	Count int64 `json:"count"`
	State struct {
		Messages int64 `json:"messages"`
	} `json:"state"`
	Error json.RawMessage `json:"error"`
}

// dialNATS opens a connection, which lasts until ctx ends or it is closed.
func dialNATS(ctx context.Context, address string, secure *tls.Config) (*natsConn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &natsConn{socket: socket, reader: bufio.NewReaderSize(socket, 256<<10), inbox: "_" + rand.Text()[:6] + "."}
	c.detach = context.AfterFunc(ctx, func() { _ = socket.Close() })
	if secure != nil { // TLS starts after the server's greeting
		if _, err := c.reader.ReadSlice('\n'); err != nil {
			c.close()
			return nil, err
		}
		c.socket = tls.Client(socket, secure)
		c.reader.Reset(c.socket)
	}
	const connect = `CONNECT {"verbose":false,"pedantic":false,"headers":true,"no_responders":true}`
	if _, err := fmt.Fprintf(c.socket, "%s\r\nSUB %s> 1\r\n", connect, c.inbox); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *natsConn) close() {
	c.detach()
	_ = c.socket.Close()
}

// next reads a message into subject (without the inbox), reply and body.
func (c *natsConn) next() error {
	for {
		line, err := c.reader.ReadSlice('\n')
		if err != nil {
			return err
		}
		switch verb, rest, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" ")); string(verb) {
		case "INFO":
		case "PING":
			// The reader must not wait behind a full socket. If this write
			// fails, so does the next read.
			go func() { _, _ = io.WriteString(c.socket, "PONG\r\n") }()
		case "MSG", "HMSG":
			// SUBJECT SUBSCRIPTION [REPLY] [HEADER-SIZE] SIZE; headers stay in the body.
			subject, rest, _ := bytes.Cut(rest, []byte(" "))
			_, rest, _ = bytes.Cut(rest, []byte(" "))
			sizes := 1
			if verb[0] == 'H' {
				sizes = 2
			}
			var reply []byte
			if bytes.Count(rest, []byte(" ")) == sizes {
				reply, _, _ = bytes.Cut(rest, []byte(" "))
			} else if sizes == 2 { // a status, such as "no responders"
				status, _ := c.reader.Peek(min(c.reader.Buffered(), 80))
				return fmt.Errorf("NATS answered %q", slices.Concat(line, status))
			}
			c.subject, c.reply = append(c.subject[:0], bytes.TrimPrefix(subject, []byte(c.inbox))...), append(c.reply[:0], reply...)
			size, err := strconv.ParseUint(string(rest[bytes.LastIndexByte(rest, ' ')+1:]), 10, 24)
			if err != nil {
				return err
			}
			c.body = slices.Grow(c.body[:0], int(size)+2)[:size+2]
			_, err = io.ReadFull(c.reader, c.body)
			c.body = c.body[:size]
			return err
		default: // -ERR
			return fmt.Errorf("NATS answered %q", line)
		}
	}
}

// decode parses the latest message's body.
func (c *natsConn) decode() (reply natsReply, err error) {
	if json.Unmarshal(c.body, &reply) != nil || reply.Error != nil || reply.Type == "gap" {
		return reply, fmt.Errorf("NATS answered %q", c.body)
	}
	return reply, nil
}

// call makes a request of JetStream's API, with a JSON body unless it is nil.
func (c *natsConn) call(subject string, request any) (reply natsReply, err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return reply, err
		}
	}
	if _, err := fmt.Fprintf(c.socket, "PUB %s %sapi %d\r\n%s\r\n", subject, c.inbox, len(body), body); err != nil {
		return reply, err
	}
	if err := c.next(); err != nil {
		return reply, err
	}
	return c.decode()
}
