package transport

import (
	"encoding/binary"
	"fmt"
)

const (
	// MaxMessage is the size of the largest message, in bytes.
	MaxMessage = 160 << 20
	// MaxHeader is the size of the largest StreamOptions.Header, in bytes.
	MaxHeader = 4 << 10
	// MaxStreams is how many streams may be open before Open refuses another.
	MaxStreams = 1 << 18

	maxServiceName = 255

	// A batch or a turn is filled up to a limit, which the last frames may pass
	// by less than slack: an open, a close and some headers.
	slack       = 8 << 10
	maxBatch    = 256 << 10
	maxFill     = maxBatch - 2*slack // the second is for TLS's overhead
	minFill     = 4 << 10
	turnBytes   = 64 << 10
	batchHeader = 9
	// maxFrameHeader is that of a packed frame.
	maxFrameHeader = 8
)

// Kinds of batch. Only those with frames are numbered.
const (
	batchFrames    byte = iota + 1
	batchBulk           // frames too, numbered apart
	batchHeartbeat      // empty; shows that the lane works
	batchGoodbye        // the body says why the session ends
)

// Kinds of frame.
const (
	framePing   byte = iota + 1 // value: the sender's clock; payload: bytes written to the data lanes:8
	framePong                   // value: that of the ping
	frameCredit                 // value: charge given back
	frameOpen                   // value: open flags; payload: length:1 service header
	frameBegin                  // value: size of the message; payload: its first fragment
	frameMore                   // payload: the next fragment
	frameClose                  // value: 0 if orderly, else 1 + code; payload: the reason
	framePacked                 // value: size when unpacked; payload: frames in zstd
	frameAfter                  // value: how many batches of the other sequence come first
)

// Flags of frameOpen.
const (
	openBulk = 1 << iota
	openCompress
)

// The low bits of a stream's id. The rest counts the opener's streams.
const (
	idDialler = 1 << iota // the side that dialled opened it
	idControl             // it is on the control channel
	idStep
)

type frame struct {
	kind          byte
	stream, value uint64
	payload       []byte
}

// appendFrameHeader leaves the payload for the caller to append.
func appendFrameHeader(buf []byte, kind byte, stream, value uint64, length int) []byte {
	buf = binary.AppendUvarint(append(buf, kind), stream)
	return binary.AppendUvarint(binary.AppendUvarint(buf, value), uint64(length))
}

// parseFrame cuts the first frame from buf, which must not be empty.
func parseFrame(buf []byte) (f frame, rest []byte, err error) {
	var fields [3]uint64
	rest = buf[1:]
	for i := range fields {
		value, n := binary.Uvarint(rest)
		if n <= 0 {
			return frame{}, nil, fmt.Errorf("%w: malformed frame header", errProtocol)
		}
		fields[i], rest = value, rest[n:]
	}
	length := fields[2]
	if length > uint64(len(rest)) {
		return frame{}, nil, fmt.Errorf("%w: a frame of %d bytes overruns its batch", errProtocol, length)
	}
	return frame{kind: buf[0], stream: fields[0], value: fields[1], payload: rest[:length]}, rest[length:], nil
}

// sealBatch fills in the header for which buf left room.
func sealBatch(buf []byte, kind byte, number uint32) []byte {
	buf[0] = kind
	binary.BigEndian.PutUint32(buf[1:], number)
	binary.BigEndian.PutUint32(buf[5:], uint32(len(buf)-batchHeader))
	return buf
}
