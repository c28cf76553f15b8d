package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Pulsar's CompressionType.
const (
	codecNone = iota
	codecLZ4
	codecZlib
	codecZstd
	codecSnappy
)

// maxRatio is the most that any codec expands: 4 bytes of zstd can stand for 128 KiB.
const maxRatio = 32 << 10

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
})

func (e *envelope) plain(limit int) ([]byte, error) {
	switch {
	case e.encrypted:
		return nil, ErrEncrypted
	case e.codec == codecNone:
		return e.payload, nil
	case e.chunked:
		return nil, ErrChunk
	case e.size > uint64(max(limit, 0)):
		return nil, fmt.Errorf("%w: it has %d bytes when decompressed, and the limit is %d", ErrTooLarge, e.size, limit)
	case e.size > uint64(len(e.payload))*maxRatio:
		return nil, fmt.Errorf("%w: %d bytes cannot decompress to the %d that its metadata says", ErrMalformed, len(e.payload), e.size)
	case e.size == 0:
		return []byte{}, nil
	}
	plain := make([]byte, e.size)
	n, err := decompress(e.codec, e.payload, plain)
	if err == nil && n != len(plain) {
		err = fmt.Errorf("it has %d bytes when decompressed, and its metadata says %d", n, len(plain))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return plain, nil
}

// decompress writes no more than into holds, and returns the payload's size.
func decompress(codec uint64, payload, into []byte) (int, error) {
	switch codec {
	case codecLZ4:
		return lz4.UncompressBlock(payload, into)
	case codecZlib:
		// Java flushes its stream and never ends it, so the end is not looked for.
		r, err := zlib.NewReader(bytes.NewReader(payload))
		if err != nil {
			return 0, err
		}
		return io.ReadFull(r, into)
	case codecZstd:
		decoder, err := zstdDecoder()
		if err != nil {
			return 0, err
		}
		plain, err := decoder.DecodeAll(payload, into[:0])
		copy(into, plain)
		return len(plain), err
	case codecSnappy:
		n, err := snappy.DecodedLen(payload)
		if err == nil && n == len(into) {
			_, err = snappy.Decode(into, payload)
		}
		return n, err
	}
	return 0, errors.New("its compression is unknown")
}
