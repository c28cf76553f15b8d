package transport

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func encode(kind byte, stream, value uint64, payload string) []byte {
	return append(appendFrameHeader(nil, kind, stream, value, len(payload)), payload...)
}

func packed(frames []byte) []byte {
	return encode(framePacked, 0, uint64(len(frames)), string(levels[0].encoder().EncodeAll(frames, nil)))
}

const peerStream = idStep | idDialler

var opening = encode(frameOpen, peerStream, 0, "\x04test")

func malformed() map[string][]byte {
	after := func(frames ...[]byte) []byte { return append(slices.Clone(opening), slices.Concat(frames...)...) }
	return map[string][]byte{
		"malformed frame header":       {framePing, 0x80},
		"overruns its batch":           appendFrameHeader(nil, frameMore, peerStream, 0, 9),
		"unexpected kind of frame 99":  encode(99, 0, 0, ""),
		"unexpected kind of frame 8":   packed(packed(opening)),
		"ping that was not sent":       encode(framePong, 0, 1<<63, ""),
		"credit for more":              encode(frameCredit, 0, 1, ""),
		"wrong channel":                encode(frameOpen, peerStream|idControl, 0, "\x04test"),
		"malformed service name":       encode(frameOpen, peerStream, 0, "\x05test"),
		"stream 4 is not the peer's":   encode(frameOpen, idStep, 0, "\x04test"),
		"stream 5 is not the peer's":   after(opening),
		"a stream header of":           encode(frameOpen, peerStream, 0, string(make([]byte, MaxHeader+2))),
		"a message of":                 after(encode(frameBegin, peerStream, MaxMessage+1, "")),
		"without credit":               bytes.Repeat(encode(frameBegin, peerStream, MaxMessage, ""), 7),
		"begins inside another":        after(encode(frameBegin, peerStream, 2, "a"), encode(frameBegin, peerStream, 1, "a")),
		"a fragment outside":           after(encode(frameMore, peerStream, 0, "a")),
		"outside any message":          after(encode(frameBegin, peerStream, 1, "ab")),
		"malformed end":                after(encode(frameBegin, peerStream, 2, "a"), encode(frameClose, peerStream, 0, "")),
		"a compressed frame claims":    encode(framePacked, 0, 1<<40, ""),
		"compressed frame is damaged":  encode(framePacked, 0, 10, "not zstd"),
		"a compressed frame is damage": encode(framePacked, 0, 10, string(levels[0].encoder().EncodeAll(make([]byte, 8<<20), nil))),
	}
}

func listening(t testing.TB) *Endpoint {
	e := newNode(t, nil, "")
	e.Register("test", Service{Accept: func(*Stream) {}})
	return e
}

func TestMalformedFramesAreNamed(t *testing.T) {
	e := listening(t)
	for want, frames := range malformed() {
		s := offline(t, e)
		err := s.onBatch(&s.data, s.lanes[1], batchFrames, 0, frames)
		require.ErrorIs(t, err, errProtocol, want)
		require.ErrorContains(t, err, want)
	}
}

func TestMalformedBatchEndsOnlyItsSession(t *testing.T) {
	a, b := twoNodes(t)
	b.Register("echo", Service{Accept: echo})
	p := pairOf(t, dial(t, a, b.Addr(), DialOptions{}), b)
	bystander := p.Session
	for want, batch := range map[string][]byte{
		"a batch of":            {batchFrames, 0, 0, 0, 0, 0xff, 0, 0, 0},
		"unknown kind of batch": sealBatch(make([]byte, batchHeader), 77, 0),
		"missing":               sealBatch(append(make([]byte, batchHeader), encode(frameAfter, 0, 1<<40, "")...), batchBulk, 0),
		"is missing":            sealBatch(make([]byte, batchHeader), batchFrames, 1<<30),
	} {
		p.Session = dial(t, a, b.Addr(), DialOptions{})
		_, far := p.stream(StreamOptions{})
		_, err := p.lanes[0].conn.Write(batch)
		require.NoError(t, err)
		require.ErrorContains(t, ending(t, far), want)
		await(t, p.Done())
	}
	_, err := bystander.Call(deadline(t), "echo", Live)
	require.NoError(t, err)
}

// Whatever arrives, the session ends with a protocol error or stays within its window.
func FuzzFrames(f *testing.F) {
	for _, frames := range malformed() {
		f.Add(frames)
	}
	f.Add(packed(slices.Concat(opening, encode(frameBegin, peerStream, 2, "a"), encode(frameMore, peerStream, 0, "b"), encode(frameClose, peerStream, 3, "why"))))
	e := listening(f)
	f.Fuzz(func(t *testing.T, frames []byte) {
		s := offline(t, e)
		s.guest = &guest{}              // keeps allocations small
		s.data.lanes = s.data.lanes[:1] // no other lane can bring what a frame waits for
		if err := s.onBatch(&s.data, s.lanes[1], batchFrames, 0, frames); err != nil {
			if !errors.Is(err, errGuestBytes) && !errors.Is(err, errGuestStreams) {
				require.ErrorIs(t, err, errProtocol)
			}
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		accounted := s.owedBytes
		for _, st := range s.streams {
			accounted += st.partial.charge
			for _, m := range st.inbox.All() {
				accounted += m.charge
			}
		}
		// Streams that the peer has closed may hold messages too.
		require.LessOrEqual(t, accounted, s.data.held)
		require.LessOrEqual(t, s.data.held, maxWindow)
	})
}
