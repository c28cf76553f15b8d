//go:build linux

package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A limited line queues one round trip's worth, and at least minQueue.
	minQueue = 10 * time.Millisecond
	// maxFlying bounds the packets under way in one direction.
	maxFlying = 1 << 16
	// smallPacket is the largest that is copied, to free the buffer it came in.
	smallPacket = 8 << 10
)

// condition is a state of the line, the same in both directions. Its zero value
// passes everything at once.
type condition struct {
	RoundTripMillis float64 `json:"round_trip_ms"`
	LossPercent     float64 `json:"loss_percent"`
	// Megabits is the rate of IP packets, headers included; 0 for no limit.
	Megabits float64 `json:"mbit_per_second"`
	// A closed line resets each connection that tries it. A silent one drops all.
	closed, silent bool
}

// parseCondition reads what String writes.
func parseCondition(text string) (c condition, err error) {
	units := map[string]*float64{"ms": &c.RoundTripMillis, "%": &c.LossPercent, "mbit": &c.Megabits}
	for part := range strings.SplitSeq(text, "/") {
		unit := strings.TrimLeft(part, "0123456789.")
		value, err := strconv.ParseFloat(strings.TrimSuffix(part, unit), 64)
		if err != nil || units[unit] == nil {
			return c, fmt.Errorf("condition %q is not of the form 200ms/0.5%%/50mbit, in which each part may be left out", text)
		}
		*units[unit] = value
		delete(units, unit)
	}
	if c.RoundTripMillis > 2000 || c.LossPercent > 20 {
		return c, fmt.Errorf("condition %q is beyond the limits of 2000ms and 20%%", text)
	}
	return c, nil
}

func (c condition) String() string {
	text := fmt.Sprint(c.RoundTripMillis, "ms")
	if c.LossPercent > 0 {
		text += fmt.Sprint("/", c.LossPercent, "%")
	}
	if c.Megabits > 0 {
		text += fmt.Sprint("/", c.Megabits, "mbit")
	}
	return text
}

func (c condition) roundTrip() time.Duration {
	return time.Duration(c.RoundTripMillis * float64(time.Millisecond))
}

func (c condition) bytesPerSecond() float64 { return c.Megabits * 1e6 / 8 }

// line carries packets between two devices. It takes whole trains of segments,
// which is what makes it cheap, but counts, queues and loses single ones.
type line struct{ state atomic.Pointer[condition] }

var packetBuffers = sync.Pool{New: func() any { return new([maxPacket]byte) }}

// flying is a packet under way.
type flying struct {
	packet packet
	due    time.Time
}

// newLine returns a line that runs until its devices are closed.
func newLine(a, b io.ReadWriter) *line {
	l := new(line)
	l.set(condition{})
	go l.carry(a, b)
	go l.carry(b, a)
	return l
}

func (l *line) set(c condition) { l.state.Store(&c) }

// carry serves one direction. A packet that a device refuses is lost, as on any line.
func (l *line) carry(from, to io.ReadWriter) {
	underWay := make(chan flying, maxFlying)
	defer close(underWay)
	go func() {
		for f := range underWay {
			time.Sleep(time.Until(f.due))
			_, _ = to.Write(f.packet)
			recycle(f.packet)
		}
	}()
	var way direction
	for {
		buf := packetBuffers.Get().(*[maxPacket]byte)
		n, err := from.Read(buf[:])
		if err != nil {
			return
		}
		switch p, c := packet(buf[:n]), l.state.Load(); {
		case !p.isTCP() || c.silent:
			recycle(p)
		case c.closed && p[tcpFlags]&flagRST == 0:
			onward, back := p.resets()
			_, _ = to.Write(onward)
			_, _ = from.Write(back)
			recycle(p)
		default:
			way.pass(p, c, time.Now(), func(f flying) { underWay <- f })
		}
	}
}

func recycle(p packet) {
	if cap(p) == maxPacket {
		packetBuffers.Put((*[maxPacket]byte)(p[:maxPacket]))
	}
}

// direction is the queue at one end of the line.
type direction struct {
	// free is when all that is queued has left.
	free time.Time
}

// pass sends what survives of p. A full queue drops a train's last segments;
// random loss comes after it, and so uses up capacity.
func (d *direction) pass(p packet, c *condition, now time.Time, send func(flying)) {
	count, _ := p.segments()
	leaves := func(int) time.Time { return now }
	queued := count
	if c.Megabits > 0 {
		start := now.Add(max(d.free.Sub(now), 0))
		leaves = func(n int) time.Time {
			return start.Add(time.Duration(float64(p.wireBytes(n)) / c.bytesPerSecond() * float64(time.Second)))
		}
		for queued > 0 && leaves(queued-1).Sub(now) > max(c.roundTrip(), minQueue) {
			queued--
		}
		d.free = leaves(queued)
	}
	first := 0
	for end := 0; end <= queued; end++ {
		if end < queued && (c.LossPercent == 0 || 100*rand.Float64() >= c.LossPercent) {
			continue
		}
		if end > first {
			due := leaves(end).Add(c.roundTrip() / 2)
			switch {
			case len(p) <= smallPacket:
				send(flying{p.appendPart(make([]byte, 0, len(p)), first, end), due})
			case end-first == count:
				send(flying{p, due})
				return
			default:
				send(flying{p.appendPart(packetBuffers.Get().(*[maxPacket]byte)[:0], first, end), due})
			}
		}
		first = end + 1
	}
	recycle(p)
}
