package entry

import "hash/crc32"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Intact reports whether an entry's data still gives the checksum that it carries.
func Intact(data []byte) bool {
	return len(data) >= HeaderSize && crc32.Checksum(data[HeaderSize-4:], castagnoli) == Checksum(data)
}
