package link

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzParsers(f *testing.F) {
	invited, err := json.Marshal(invitation{Cluster: "east", Addresses: []string{"a:1"}, Authority: "f", Secret: "s", Namespaces: []names.Namespace{"a/b"}})
	require.NoError(f, err)
	seal := func(body []byte) string {
		return invitationPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
	}
	metadata := protowire.AppendString(protowire.AppendTag(nil, replicateTo, protowire.BytesType), "west")
	metadata = protowire.AppendBytes(protowire.AppendTag(metadata, schemaVersion, protowire.BytesType), make([]byte, 8))
	fuzztest.Run(f, [][]byte{invited, []byte(seal(invited)), metadata, appendConfirmation(nil, topic.Origin{Cluster: "east", Log: 1}, 9)},
		func(t *testing.T, input []byte) {
			for _, text := range []string{string(input), seal(input)} {
				if i, err := parseInvitation(text); err != nil {
					require.ErrorIs(t, err, ErrInvalid)
				} else if text, err = i.encode(); err == nil {
					again, err := parseInvitation(text)
					require.NoError(t, err)
					require.Equal(t, i.Namespaces, again.Namespaces)
				}
			}
		},
		func(t *testing.T, message []byte) {
			origin, count := readConfirmation(&varint.Decoder{Rest: message})
			again, recount := readConfirmation(&varint.Decoder{Rest: appendConfirmation(nil, origin, count)})
			require.True(t, origin == again && count == recount)
			owedTo(&entry.Entry{Data: message}, "west")
		},
		func(t *testing.T, metadata []byte) {
			data := append(binary.BigEndian.AppendUint32([]byte{0x0e, 1, 0, 0, 0, 0}, uint32(len(metadata))), metadata...)
			run := topic.Run{Origin: topic.Origin{Cluster: "east"}, Entries: []entry.Entry{{Messages: 1, Data: data}}}
			withhold(&run, []string{"elsewhere"})
			for _, cluster := range readLabel(data).listed {
				require.True(t, run.Entries[0].Messages == 1 || owedTo(&run.Entries[0], cluster))
			}
		})
}
