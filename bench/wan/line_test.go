//go:build linux

package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const testSegment = 1460

// train is a packet whose every data byte is the number of its segment.
func train(segments int) packet {
	p := make(packet, bareHeaders)
	p[vnetKind], p[ipStart], p[ipProtocol], p[tcpHeaderSize], p[tcpFlags] = unix.VIRTIO_NET_HDR_GSO_TCPV4, 0x45, unix.IPPROTO_TCP, 5<<4, flagACK|flagFIN
	binary.NativeEndian.PutUint16(p[vnetSegment:], testSegment)
	for i := range segments * testSegment {
		p = append(p, byte(i/testSegment))
	}
	return p.seal()
}

func TestLossTakesSingleSegments(t *testing.T) {
	const trains, each = 1000, 40
	var d direction
	arrived, now := 0, time.Now()
	for range trains {
		d.pass(train(each), &condition{RoundTripMillis: 200, LossPercent: 5}, now, func(f flying) {
			p := f.packet
			count, _ := p.segments()
			first := int(binary.BigEndian.Uint32(p[tcpSequence:])) / testSegment
			require.Equal(t, []byte{byte(first), byte(first + count - 1)}, []byte{p[bareHeaders], p[len(p)-1]})
			require.Equal(t, count*1500, p.wireBytes(count))
			require.EqualValues(t, len(p)-ipStart, binary.BigEndian.Uint16(p[ipLength:]))
			require.EqualValues(t, 0xffff, checksum(0, p[ipStart:tcpStart]))
			require.Equal(t, first+count == each, p[tcpFlags]&flagFIN != 0)
			require.Equal(t, 100*time.Millisecond, f.due.Sub(now))
			arrived += count
		})
	}
	require.InEpsilon(t, 0.95*trains*each, arrived, 0.01)
}

func TestALimitedLineQueuesOneRoundTrip(t *testing.T) {
	var d direction
	var last time.Time
	arrived, now := 0, time.Now()
	for range 10 { // a segment takes a millisecond
		d.pass(train(40), &condition{RoundTripMillis: 100.5, Megabits: 12}, now, func(f flying) {
			count, _ := f.packet.segments()
			arrived, last = arrived+count, f.due
		})
	}
	require.Equal(t, 101, arrived)
	require.InDelta(t, 0.15125, last.Sub(now).Seconds(), 1e-6)
}

func TestConditions(t *testing.T) {
	for _, text := range []string{"0ms", "60ms/0.5%", "200ms/50mbit", "200ms/0.5%/50mbit"} {
		c, err := parseCondition(text)
		require.NoError(t, err)
		require.Equal(t, text, c.String())
	}
	for _, text := range []string{"", "60", "ms", "-1ms", "1ms/2ms", "60ms/", "1.2.3ms", "50%", "9000ms"} {
		_, err := parseCondition(text)
		require.Error(t, err, text)
	}
}

func TestLogLinesAreChecked(t *testing.T) {
	path, long := filepath.Join(t.TempDir(), "log"), strings.Repeat("x", 1000)
	require.NoError(t, os.WriteFile(path, []byte("one\n"), 0o600))
	_, err := logWorkload(path)
	require.ErrorContains(t, err, "would gain by their repeats")

	require.NoError(t, os.WriteFile(path, []byte("\ufeffone\r\n\r\n"+strings.Repeat(long+"\n", 3000)), 0o600))
	w, err := logWorkload(path)
	require.NoError(t, err)
	check := newChecker(w, false).check
	require.NoError(t, check([]byte("one")))
	require.NoError(t, check([]byte(long)))
	require.ErrorContains(t, check([]byte("one")), "message 2 of topic logs")
}

func TestRepeatsPassOnlyWhereAllowed(t *testing.T) {
	w := randomWorkload()
	reaches := func(mayRepeat bool, numbers ...int64) int64 {
		c := newChecker(w, mayRepeat)
		for _, n := range numbers {
			if c.check(w.payload(n)) != nil {
				return -1
			}
		}
		return c.reached
	}
	require.EqualValues(t, 4, reaches(true, 0, 1, 2, 1, 2, 3))
	require.EqualValues(t, -1, reaches(false, 0, 1, 2, 1))
	require.EqualValues(t, -1, reaches(true, 0, 1, 3))
}

func TestSlope(t *testing.T) {
	require.InDelta(t, 50, slope([]sample{{3, 1000}, {4, 1050}, {8, 1250}}), 1e-9)
}
