// Package wire reads and writes the frames of Pulsar's binary protocol, for
// servers and for clients.
//
// A frame is, with big-endian integers:
//
//	u32 length of the rest | u32 command length | pb.Command | payload
//
// Only SEND and MESSAGE have a payload: an entry, as package entry draws it.
//
// The commands that travel once per message (SEND, SEND_RECEIPT, MESSAGE, ACK
// and FLOW) have plain structs with Append and Parse methods, which do not
// allocate. Their output is byte for byte what package pb writes. All other
// commands go through package pb, with AppendCommand and Frame.Decode.
//
// Parsing never trusts a length and never copies: what it returns points into
// its input. Nothing here is safe for concurrent use, and nothing needs to be.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// MaxMessageSize is Pulsar's usual limit on metadata plus payload.
	MaxMessageSize = 5 << 20
	// FramePadding is how much longer than the largest message a frame may be.
	FramePadding = 10 << 10
	// MaxFrameSize is the frame limit that goes with MaxMessageSize.
	MaxFrameSize = MaxMessageSize + FramePadding
)

// The errors of reading and parsing wrap one of these.
var (
	ErrMalformed = errors.New("malformed frame")
	ErrTooLarge  = errors.New("frame too large")
	ErrChecksum  = errors.New("the message does not match its checksum")
)

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Frame is one frame, split into its parts.
type Frame struct {
	Type pb.Command_Type
	// Body is the encoded message that Type selects, for a Parse method.
	Body []byte
	// Payload is what follows the command.
	Payload []byte

	command []byte
}

// parse splits a frame that has lost its leading length.
func (f *Frame) parse(b []byte) error {
	if len(b) < 4 {
		return malformed("%d bytes cannot hold a command", len(b))
	}
	size := binary.BigEndian.Uint32(b)
	if b = b[4:]; uint64(size) > uint64(len(b)) {
		return malformed("a command of %d bytes in a frame with room for %d", size, len(b))
	}
	c := b[:size]
	f.command, f.Payload = c, b[size:]

	// Clients write the type, then a body that is nearly always short.
	if len(c) >= 4 && c[0] == 1<<3 && c[1]-2 < 14 && c[2] == c[1]<<3|wireBytes && c[3] < 0x80 && int(c[3]) == len(c)-4 {
		f.Type, f.Body = pb.Command_Type(c[1]), c[4:]
		return nil
	}

	f.Type, f.Body = 0, nil
	d := decoder{body: c}
	for d.next() {
		if d.field == 1 {
			f.Type = pb.Command_Type(d.number())
		}
	}
	if !d.complete(1 << 1) {
		return d.fault("the command")
	}
	for d = (decoder{body: c}); d.next(); {
		if d.field == uint64(f.Type) {
			if f.Body != nil {
				return malformed("%v has two bodies", f.Type)
			}
			f.Body = d.bytes()
		}
	}
	if f.Body == nil && f.Type != pb.Command_PING && f.Type != pb.Command_PONG {
		return malformed("command %v has no body", f.Type)
	}
	return nil
}

// Decode parses the whole command. The result shares no memory with the frame,
// and the body that its type selects is not nil, except for PING and PONG.
func (f *Frame) Decode() (*pb.Command, error) {
	command := new(pb.Command)
	if err := command.UnmarshalVT(f.command); err != nil {
		return nil, malformed("%v: %v", f.Type, err)
	}
	return command, nil
}

// AppendCommand appends a frame with no payload. It panics if the command lacks
// a required field, which is a fault in the caller's code.
func AppendCommand(buf []byte, command *pb.Command) []byte {
	size := command.SizeVT()
	buf = binary.BigEndian.AppendUint32(buf, uint32(size+4))
	buf = binary.BigEndian.AppendUint32(buf, uint32(size))
	start := len(buf)
	buf = slices.Grow(buf, size)[:start+size]
	if _, err := command.MarshalToSizedBufferVT(buf[start:]); err != nil {
		panic(fmt.Sprintf("wire: %v: %v", command.GetType(), err))
	}
	return buf
}

// AppendPing appends a PING frame.
func AppendPing(buf []byte) []byte { return appendEmpty(buf, pb.Command_PING) }

// AppendPong appends a PONG frame.
func AppendPong(buf []byte) []byte { return appendEmpty(buf, pb.Command_PONG) }

func appendEmpty(buf []byte, t pb.Command_Type) []byte {
	return append(buf, 0, 0, 0, 9, 0, 0, 0, 5, 1<<3, byte(t), byte(t)<<3|wireBytes|0x80, byte(t)>>4, 0)
}

// frameHead is the length of what openFrame appends.
const frameHead = 12

// openFrame starts a frame of a type below 16, up to the first byte of its body.
func openFrame(buf []byte, t pb.Command_Type) []byte {
	return append(buf, 0, 0, 0, 0, 0, 0, 0, 0, 1<<3, byte(t), byte(t)<<3|wireBytes, 0)
}

// closeFrame fills in the lengths of the frame that was opened at start.
func closeFrame(buf []byte, start, payloadSize int) []byte {
	buf = closeNested(buf, start+frameHead)
	command := len(buf) - start - 8
	binary.BigEndian.PutUint32(buf[start:], uint32(4+command+payloadSize))
	binary.BigEndian.PutUint32(buf[start+4:], uint32(command))
	return buf
}
