package compaction

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
)

func number(b []byte, field protowire.Number, n int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), uint64(n))
}

func text(b []byte, field protowire.Number, s string) []byte {
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), s)
}

func sized(b, metadata []byte, payload string) []byte {
	return append(append(binary.BigEndian.AppendUint32(b, uint32(len(metadata))), metadata...), payload...)
}

func pack(offset, messages int, metadata []byte, payload string) entry.Entry {
	return entry.Entry{Offset: uint64(offset), Messages: int32(messages), Data: sized([]byte{0x0e, 1, 0, 0, 0, 0}, metadata, payload)}
}

// compact takes as many passes as maxKeys needs.
func compact(fresh []entry.Entry, maxKeys int) (view []entry.Entry) {
	for len(fresh) > 0 {
		pass, all := NewPass(fresh[0].Offset, maxKeys), view
		for i := range view {
			pass.See(&view[i])
		}
		for len(fresh) > 0 && !pass.Full() {
			pass.See(&fresh[0])
			all, fresh = append(all, fresh[0]), fresh[1:]
		}
		view = nil
		for _, e := range all {
			if e.Data = pass.Sift(&e); e.Data != nil {
				view = append(view, e)
			}
		}
	}
	return view
}

func TestExactlyTheLatestValuesSurviveUnderTheirIDs(t *testing.T) {
	for seed := range uint64(30) {
		random, want := rand.New(rand.NewPCG(seed, 0)), map[string]string{}
		var log []entry.Entry
		for offset := range 60 {
			hidden, size := random.IntN(10) == 0, 1+random.IntN(80)
			var payload []byte
			for index := range size {
				key, value := fmt.Sprint(random.IntN(300)), fmt.Sprint(offset, ":", index)
				if random.IntN(6) == 0 {
					value = ""
				}
				payload = sized(payload, number(text(nil, 2, key), 3, len(value)), value)
				if !hidden && value == "" {
					delete(want, key)
				} else if !hidden {
					want[key] = value
				}
			}
			log = append(log, pack(offset, size, number(nil, 11, size), string(payload)))
			log[offset].Hidden = hidden
		}
		got := map[string]string{}
		for _, e := range compact(log, 1+random.IntN(400)) {
			messages, err := batch.Messages(e.Data, maxPayload)
			require.NoError(t, err)
			retained := batch.Retained(&e)
			require.Equal(t, len(messages) == int(e.Messages), retained == nil)
			for _, m := range messages {
				require.NotContains(t, got, m.Key)
				require.Equal(t, fmt.Sprint(e.Offset, ":", m.Index), string(m.Payload))
				require.True(t, retained == nil || retained[m.Index/64]>>(m.Index%64)&1 == 1)
				got[m.Key] = string(m.Payload)
			}
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}

func TestWhatCannotBeOpened(t *testing.T) {
	key := text(nil, 6, "k")
	chunk := func(offset int, uuid string, id int) entry.Entry {
		return pack(offset, 1, number(number(text(key, 26, uuid), 27, 2), 29, id), "x")
	}
	encrypted := text(nil, 13, "key")
	for name, c := range map[string]struct {
		log  []entry.Entry
		want []uint64
	}{
		"no key":            {[]entry.Entry{pack(0, 1, nil, "x")}, nil},
		"chunks":            {[]entry.Entry{chunk(0, "a", 0), chunk(1, "b", 0), chunk(2, "a", 1), chunk(3, "b", 1)}, []uint64{1, 3}},
		"unfinished chunks": {[]entry.Entry{pack(0, 1, key, "x"), chunk(1, "a", 0)}, []uint64{0, 1}},
		"encrypted":         {[]entry.Entry{pack(0, 1, text(encrypted, 6, "k"), "x"), pack(1, 1, text(encrypted, 6, "k"), "y")}, []uint64{1}},
		"encrypted batch":   {[]entry.Entry{pack(0, 2, number(text(encrypted, 6, "k"), 11, 2), "x"), pack(1, 1, key, "y")}, []uint64{0, 1}},
		"delete after one":  {[]entry.Entry{pack(0, 2, number(key, 11, 2), "x"), pack(1, 1, key, "")}, []uint64{0, 1}},
		"malformed batch":   {[]entry.Entry{pack(0, 2, number(key, 11, 2), "x"), pack(1, 1, key, "y")}, []uint64{0, 1}},
	} {
		for _, maxKeys := range []int{1, MaxKeys} {
			var got []uint64
			for _, e := range compact(c.log, maxKeys) {
				got = append(got, e.Offset)
			}
			require.Equal(t, c.want, got, "%s, passes of %d keys", name, maxKeys)
		}
	}
}

func TestADeleteOutlivesABatchThatIsKeptWhole(t *testing.T) {
	large := strings.Repeat("x", 2<<20)
	plain := sized(sized(nil, number(text(nil, 2, "kept"), 3, len(large)), large), number(text(nil, 2, "gone"), 3, 1), "x")
	compressed := pack(0, 2, number(number(number(nil, 11, 2), 8, 4), 9, len(plain)), string(snappy.Encode(nil, plain)))
	log := []entry.Entry{compressed, pack(1, 1, text(nil, 6, "gone"), ""), pack(2, 1, text(nil, 6, "other"), "x")}
	for _, maxKeys := range []int{1, MaxKeys} {
		require.Equal(t, 3, len(compact(log, maxKeys)))
	}
}
