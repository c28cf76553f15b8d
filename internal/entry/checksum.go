package entry

import (
	"encoding/binary"
	"hash/crc32"
)

// Magic starts an entry's data.
const Magic = 0x0e01

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sum(data []byte) uint32 { return crc32.Checksum(data[HeaderSize-4:], castagnoli) }

// Seal gives an entry's data its magic number and the checksum of what follows them.
func Seal(data []byte) {
	binary.BigEndian.PutUint16(data, Magic)
	binary.BigEndian.PutUint32(data[2:], sum(data))
}

// Intact reports whether an entry's data still gives the checksum that it carries.
func Intact(data []byte) bool {
	return len(data) >= HeaderSize && sum(data) == Checksum(data)
}
