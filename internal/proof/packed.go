package proof

import (
	"encoding/json"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// maxUnpacked bounds a list as JSON. It has room for a million topics.
const maxUnpacked = 512 << 20

var (
	packer = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	})
	unpacker = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxUnpacked)) })
)

// packed is a list that travels as compressed JSON.
type packed[T any] []T

// MarshalJSON implements json.Marshaler.
func (p packed[T]) MarshalJSON() ([]byte, error) {
	encoder, err := packer()
	if err != nil {
		return nil, err
	}
	plain, err := json.Marshal([]T(p))
	if err != nil {
		return nil, err
	}
	return json.Marshal(encoder.EncodeAll(plain, nil))
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *packed[T]) UnmarshalJSON(text []byte) error {
	decoder, err := unpacker()
	if err != nil {
		return err
	}
	var data []byte
	if err := json.Unmarshal(text, &data); err != nil {
		return err
	}
	if data, err = decoder.DecodeAll(data, nil); err != nil {
		return err
	}
	return json.Unmarshal(data, (*[]T)(p))
}
