package migrate

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

func TestAckedMatchesItsCursor(t *testing.T) {
	const ledgers, entries = 3, 20
	place := func(i int) entry.Position {
		return entry.Position{Ledger: int64(8 + i/entries), Entry: int64(i % entries)}
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		floor := random.IntN(entries)
		want := make([]bool, ledgers*entries)
		var ranges []string
		for i := range want {
			if want[i] = i <= floor || random.IntN(2) == 0; want[i] && i > floor {
				ranges = append(ranges, fmt.Sprintf("(%v..%v]", entry.Position{Ledger: place(i).Ledger, Entry: place(i).Entry - 1}, place(i)))
			}
		}
		set, err := parseAcked(cursor{Floor: place(floor).String(), Acked: "[" + strings.Join(ranges, ", ") + "]"})
		require.NoError(t, err)
		for i := random.IntN(5); i < len(want); i += 1 + random.IntN(3) {
			require.Equal(t, want[i], set.advance(place(i)), "seed %d, at %v", seed, place(i))
		}
	}
	for _, c := range []cursor{{}, {Floor: "1:1", Acked: "[[1:3..1:4]]"}, {Floor: "1:1", Acked: "[(1:3..]"}} {
		_, err := parseAcked(c)
		require.ErrorContains(t, err, "not understood")
	}
}

func encode(t *testing.T, m *pb.Metadata) []byte {
	m.ProducerName, m.SequenceId, m.PublishTime = new("p"), new(uint64(1)), new(uint64(2))
	b, err := m.MarshalVT()
	require.NoError(t, err)
	return b
}

func TestRewriteChangesOnlyWhatItMust(t *testing.T) {
	stamp := func(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
	version := func(n int64) (int64, bool, error) { return n + 10, n == 1, nil }
	at := entry.Position{Ledger: 1 << 40, Entry: 300}
	for _, c := range []struct {
		given, want *pb.Metadata
		messages    int32
	}{
		{&pb.Metadata{SchemaVersion: stamp(1), TxnLow: new(uint64(4)), TxnHigh: new(uint64(0))}, &pb.Metadata{SchemaVersion: stamp(11)}, 1},
		{&pb.Metadata{SchemaVersion: stamp(2), BatchSize: new(int32(5))}, &pb.Metadata{BatchSize: new(int32(5))}, 5},
		{&pb.Metadata{ChunkCount: new(int32(2)), SchemaVersion: []byte{}}, &pb.Metadata{ChunkCount: new(int32(2)), SchemaVersion: []byte{}}, 0},
	} {
		got, messages, err := rewrite(nil, entry.AppendSource(encode(t, c.given), "older", entry.Position{}), "old", at, version)
		require.NoError(t, err)
		require.Equal(t, entry.AppendSource(encode(t, c.want), "old", at), got)
		require.Equal(t, c.messages, messages)
		found, ok := entry.Source(wire.AppendEntry(nil, got, nil), "old")
		require.True(t, ok)
		require.Equal(t, at, found)
		_, ok = entry.Source(wire.AppendEntry(nil, got, nil), "older")
		require.False(t, ok)
	}
}

func TestCloseUpLeavesTheSurvivors(t *testing.T) {
	var payload []byte
	for _, text := range []string{"", "kept", ""} {
		item, err := (&pb.BatchItem{PayloadSize: new(int32(len(text))), CompactedOut: new(text == "")}).MarshalVT()
		require.NoError(t, err)
		payload = append(append(binary.BigEndian.AppendUint32(payload, uint32(len(item))), item...), text...)
	}
	metadata := encode(t, &pb.Metadata{BatchSize: new(int32(3))})
	for size := range len(payload) {
		_, err := closeUp(&wire.Entry{Metadata: metadata, Payload: payload[:size]})
		require.Error(t, err)
	}
	e := wire.Entry{Metadata: metadata, Payload: payload}
	left, err := closeUp(&e)
	require.NoError(t, err)
	require.True(t, left)
	summary, err := e.Summarize()
	require.NoError(t, err)
	require.EqualValues(t, 1, summary.Messages)
	messages, err := batch.Messages(wire.AppendEntry(nil, e.Metadata, e.Payload), maxOpened)
	require.NoError(t, err)
	require.Equal(t, "kept", string(messages[0].Payload))
}

func TestNamespacePoliciesAreCarriedOrNamed(t *testing.T) {
	var listed map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(`{
		"message_ttl_in_seconds": 0, "deduplicationEnabled": false, "encryption_required": false, "offload_threshold": 5,
		"offload_threshold_in_seconds": -1, "publishMaxMessageRate": {"a": 1, "b": 2}, "topicDispatchRate": {"b": 2},
		"backlog_quota_map": {"message_age": 3}, "persistence": {"x": 1}, "subscription_auth_mode": "None", "bundles": {"n": 4}}`), &listed))
	policies, skipped := namespacePolicies(listed, "a")
	require.Equal(t, []string{"offload_threshold", "persistence"}, skipped)
	require.Equal(t, settings{"deduplication": []byte("false")}, policies.takeEarly())
	require.Equal(t, settings{"ttl": []byte("0"), "publish_rate": []byte("1"), "age_quota": []byte("3")}, policies)
}

func TestRedirectsKeepCredentialsAndTLS(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(r.Header.Get("Authorization"))
	})
	plain, secure := httptest.NewServer(echo), httptest.NewTLSServer(echo)
	defer plain.Close()
	defer secure.Close()
	front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, map[string]string{"/plain": plain.URL, "/secure": secure.URL}[r.URL.Path], http.StatusTemporaryRedirect)
	}))
	defer front.Close()
	s := newSource(front.URL, client.Credentials{
		Method: auth.Token, Secret: func() (string, error) { return "secret", nil }, TLS: front.Client().Transport.(*http.Transport).TLSClientConfig,
	})
	var seen string
	require.NoError(t, s.get(t.Context(), "/secure", &seen))
	require.Equal(t, "Bearer secret", seen)
	err := s.get(t.Context(), "/plain", &seen)
	require.ErrorContains(t, err, "does not use TLS")
	require.True(t, isFinal(err))
}
