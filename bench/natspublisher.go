package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// natsMode is one of JetStream's ways to publish.
type natsMode string

const (
	// natsAsync has every message acked.
	natsAsync natsMode = "async"
	// natsFast makes the run one fast batch per stream, acked every so often.
	natsFast natsMode = "fast-batch"
	// natsAtomic sends atomic batches to one stream, each acked as a whole.
	natsAtomic natsMode = "atomic-batch"
)

const (
	natsWriteSize = 256 << 10
	// The server's limits: messages between a fast batch's acks, and in an atomic batch.
	maxFastFlow, maxAtomicBatch = 500, 1000
	// The operations in a fast batch's reply subject.
	fastStart, fastAppend, fastCommit = ".0.$FI", ".1.$FI", ".2.$FI"
)

// natsPublisher sends one connection's share of a job.
type natsPublisher struct {
	conn     *natsConn
	job      job
	index    int
	payloads *perf.Payloads
	subjects []string // by topic
	// replies holds, by stream, a fast batch's reply subject up to its sequence.
	replies []string
	// group is how many messages an atomic batch holds.
	group, window int64
	began         time.Time

	out, header []byte
	acked       atomic.Int64
	progress    chan struct{}
	latency     perf.Histogram // of a paced job, which is always natsAsync
}

func newNATSPublisher(conn *natsConn, j job, index int, payloads *perf.Payloads) *natsPublisher {
	p := &natsPublisher{
		conn: conn, job: j, index: index, payloads: payloads, window: int64(j.Window / j.Connections),
		progress: make(chan struct{}, 1), latency: perf.NewHistogram(),
	}
	p.group = min(p.window/2, maxAtomicBatch)
	for topic := range j.topics {
		p.subjects = append(p.subjects, fmt.Sprint(streamName(j, topic%j.Streams), ".", topic))
	}
	flow := min(max(int(p.window)/(4*j.Streams), 1), maxFastFlow)
	for stream := range j.Streams {
		p.replies = append(p.replies, fmt.Sprintf("%s%d.b%d.%d.fail.", conn.inbox, stream, index, flow))
	}
	return p
}

// run sends the messages and waits for their acks.
func (p *natsPublisher) run(began time.Time) error {
	p.began = began
	readEnded := make(chan struct{})
	var readErr error
	go func() {
		readErr = p.read()
		p.conn.close()
		close(readEnded)
	}()
	err := p.write(readEnded)
	p.conn.close()
	// With TLS the server hears of the close first, and the reader may see its EOF.
	if <-readEnded; err != nil && !errors.Is(readErr, net.ErrClosed) {
		return readErr
	}
	return err
}

// number is the place in the whole job of this connection's nth message.
func (p *natsPublisher) number(n int64) int64 { return n*int64(p.job.Connections) + int64(p.index) }

// due is when the nth message of a paced job is meant to go out.
func (p *natsPublisher) due(n int64) time.Duration {
	return time.Duration(float64(p.number(n)) / p.job.pace * float64(time.Second))
}

func (p *natsPublisher) write(readEnded <-chan struct{}) error {
	clock := alarm.New(context.Background())
	defer clock.Close()
	// The last message to each stream commits its batch, so the end is fixed
	// that many messages ahead.
	streams := int64(p.job.Streams)
	sent, end := int64(0), p.job.count/int64(p.job.Connections)
	for p.acked.Load() < end {
		now := time.Since(p.began)
		if p.job.duration > 0 && now >= p.job.duration {
			end = min(end, sent+streams)
		}
		limit := min(end, p.acked.Load()+p.window)
		for p.out = p.out[:0]; sent < limit && len(p.out) < natsWriteSize && (p.job.pace == 0 || p.due(sent) <= now); sent++ {
			p.appendMessage(sent, sent+streams >= end)
		}
		var err error
		switch {
		case len(p.out) > 0:
			_, err = p.conn.socket.Write(p.out)
		case sent < limit:
			err = clock.Sleep(p.due(sent) - now)
		default:
			select {
			case <-p.progress:
			case <-readEnded:
				err = errors.New("the connection ended before the last ack")
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// appendMessage adds the nth message to the output. Last marks its stream's last.
func (p *natsPublisher) appendMessage(n int64, last bool) {
	payload, subject := p.payloads.At(p.number(n), 1), p.subjects[n%int64(len(p.subjects))]
	out, header := p.out, p.header[:0]
	if p.job.Mode == natsAtomic {
		out = append(out, 'H')
	}
	out = append(append(append(out, "PUB "...), subject...), ' ')
	switch p.job.Mode {
	case natsAsync:
		out = append(strconv.AppendInt(append(out, p.conn.inbox...), n, 10), ' ')
	case natsFast:
		streams, operation := int64(len(p.replies)), fastAppend
		if last {
			operation = fastCommit
		} else if n < streams {
			operation = fastStart
		}
		out = strconv.AppendInt(append(out, p.replies[n%streams]...), n/streams+1, 10)
		out = append(append(out, operation...), ' ')
	case natsAtomic:
		header = strconv.AppendInt(append(header, "NATS/1.0\r\nNats-Batch-Id: "...), p.number(n/p.group), 10)
		header = strconv.AppendInt(append(header, "\r\nNats-Batch-Sequence: "...), n%p.group+1, 10)
		if last || (n+1)%p.group == 0 {
			header = append(header, "\r\nNats-Batch-Commit: 1"...)
			out = append(append(out, p.conn.inbox...), "0 "...)
		}
		header = append(header, "\r\n\r\n"...)
		out = append(strconv.AppendInt(out, int64(len(header)), 10), ' ')
	}
	out = append(strconv.AppendInt(out, int64(len(header)+len(payload)), 10), "\r\n"...)
	p.out, p.header = append(append(append(out, header...), payload...), "\r\n"...), header
}

// read counts acks until the connection ends or the server refuses a message.
func (p *natsPublisher) read() error {
	reached := make([]int64, p.job.Streams) // by each fast batch
	for {
		if err := p.conn.next(); err != nil {
			return err
		}
		// The reply subject starts with a message's number, or a stream's.
		token, _, _ := bytes.Cut(p.conn.subject, []byte("."))
		n, err := strconv.ParseInt(string(token), 10, 64)
		if err != nil {
			return err
		}
		acked := int64(1)
		if p.job.Mode != natsAsync || bytes.Contains(p.conn.body, []byte(`"error"`)) {
			reply, err := p.conn.decode()
			if err != nil {
				return err
			}
			if acked = reply.Count; reply.Type == "ack" {
				acked = reply.Sequence
			}
			if p.job.Mode == natsFast {
				acked, reached[n] = acked-reached[n], acked
			}
		} else if p.job.pace > 0 {
			p.latency.Record(time.Since(p.began)-p.due(n), 1)
		}
		p.acked.Add(acked)
		alarm.Wake(p.progress)
	}
}
