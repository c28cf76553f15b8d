// Package entry describes what a producer sends in one frame, a message or a
// batch, in the form that Longhaul keeps it: byte for byte.
//
// An entry's data is the tail of a Pulsar SEND frame:
//
//	u16 0x0e01 | u32 CRC32C of the rest | u32 metadata length | metadata | payload
//
// The payload is never opened here.
package entry

import "encoding/binary"

// HeaderSize is the length of the magic number, checksum and metadata length.
const HeaderSize = 10

// Entry is one stored entry.
type Entry struct {
	// Offset is the entry's place in its topic.
	Offset uint64
	// Time is when the topic's owner appended it, in Unix milliseconds.
	Time int64
	// Messages is how many messages it holds, at least 1.
	Messages int32
	// Hidden marks an entry that no consumer may see, such as an aborted one.
	Hidden bool
	// Data is shared and must not be changed.
	Data []byte
}

// Checksum returns the CRC32C that an entry's data carries.
func Checksum(data []byte) uint32 { return binary.BigEndian.Uint32(data[2:]) }

// Payload returns what follows the metadata, in data that ParseMetadata accepts.
func Payload(data []byte) []byte {
	return data[HeaderSize+binary.BigEndian.Uint32(data[HeaderSize-4:]):]
}
