package feed

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// entryData returns an entry with no metadata.
func entryData(payload []byte) []byte {
	data := append([]byte{0x0e, 0x01, 0, 0, 0, 0, 0, 0, 0, 0}, payload...)
	entry.Seal(data)
	return data
}

func sample() []topic.Run {
	return []topic.Run{{
		Origin: topic.Origin{Cluster: "east", Log: 7}, From: topic.Mark{Next: 3, Hash: 99},
		Entries: []entry.Entry{
			{Offset: 10, Time: 1000, Messages: 2, Data: entryData([]byte("first"))},
			{Offset: 12, Time: 1001, Data: topic.Placeholder(entryData([]byte("kept back")))},
		},
	}}
}

func TestRunsSurviveEncoding(t *testing.T) {
	anEntry := rapid.Custom(func(t *rapid.T) entry.Entry {
		e := entry.Entry{
			Offset: rapid.Uint64().Draw(t, "offset"), Time: rapid.Int64().Draw(t, "time"),
			Messages: rapid.Int32Min(0).Draw(t, "messages"), Data: entryData(rapid.SliceOf(rapid.Byte()).Draw(t, "payload")),
		}
		binary.BigEndian.PutUint32(e.Data[6:], uint32(rapid.IntRange(0, len(e.Data)-entry.HeaderSize).Draw(t, "metadata")))
		entry.Seal(e.Data)
		if e.Messages == 0 {
			e.Data = topic.Placeholder(e.Data)
		}
		return e
	})
	aRun := rapid.Custom(func(t *rapid.T) topic.Run {
		run := topic.Run{
			Origin:  topic.Origin{Cluster: rapid.String().Draw(t, "cluster"), Log: segment.LogID(rapid.Uint64().Draw(t, "log"))},
			From:    topic.Mark{Next: rapid.Uint64Max(1<<63).Draw(t, "next"), Hash: rapid.Uint64().Draw(t, "hash")},
			Entries: rapid.SliceOfN(anEntry, 1, 20).Draw(t, "entries"),
		}
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 0:
			run.Entries, run.Skipped = nil, topic.GapFreed
		case 1:
			run.Checksums = rapid.SliceOfN(rapid.Uint32(), len(run.Entries), len(run.Entries)).Draw(t, "checksums")
		}
		return run
	})
	var d decoder
	rapid.Check(t, func(t *rapid.T) {
		runs := rapid.SliceOfN(aRun, 1, 5).Draw(t, "runs")
		message := appendMessage(nil, runs)
		require.LessOrEqual(t, len(message), sizeBound(runs))
		decoded, err := d.decode(message)
		require.NoError(t, err)
		require.Equal(t, runs, decoded)
	})
}

func TestBadMessagesAreRefused(t *testing.T) {
	var d decoder
	message := appendMessage(nil, sample())
	for size := 2; size < len(message); size++ {
		_, err := d.decode(message[:size])
		require.ErrorIs(t, err, ErrMalformed, "cut to %d bytes", size)
	}

	damaged, empty, overflowing := sample(), sample(), sample()
	damaged[0].Entries[0].Data[entry.HeaderSize] ^= 1
	empty[0].Entries = nil
	overflowing[0].From.Next = 1<<64 - 1
	for want, message := range map[string][]byte{
		"version 1":          {2},
		"entries is damaged": appendMessage(nil, damaged),
		"a run of 0 entries": appendMessage(nil, empty),
		"overflows":          appendMessage(nil, overflowing),
	} {
		_, err := d.decode(message)
		require.ErrorContains(t, err, want)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte{})
	f.Add(appendMessage(nil, sample()))
	f.Add(appendMessage(nil, append(sample(), sample()...)))
	f.Fuzz(func(t *testing.T, message []byte) {
		runs, err := new(decoder).decode(message)
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		again, err := new(decoder).decode(appendMessage(nil, runs))
		require.NoError(t, err)
		require.Equal(t, runs, again)
	})
}
