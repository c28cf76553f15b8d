package pulsar_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
	"github.com/stretchr/testify/require"

	admin "github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

func TestProducers(t *testing.T) {
	t.Parallel()
	runAll(t, map[string]func(*testing.T, *rig, string){
		"queued":           testQueuedProducer,
		"java skips":       testJavaSkipsARefusedMessage,
		"markers":          testMarkers,
		"encrypted chunks": testEncryptedChunks,
	})
}

func testQueuedProducer(t *testing.T, r *rig, topic string) {
	holder := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Access: pb.Producer_EXCLUSIVE.Enum()})
	queue := func() *raw {
		c := connect(t, r.ServiceURL())
		c.command(producerCommand(topic, &pb.Producer{Access: pb.Producer_WAIT_FOR_EXCLUSIVE.Enum()}))
		require.False(t, c.expect(pb.Command_PRODUCER_SUCCESS).ProducerSuccess.GetReady())
		return c
	}
	quitter, dead, patient := queue(), queue(), queue()
	quitter.command(&pb.Command{Type: pb.Command_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CloseProducer{ProducerId: one, RequestId: new(uint64(2))}})
	quitter.expectError(pb.Code_ServiceNotReady, "closed it")
	quitter.expect(pb.Command_SUCCESS)
	require.NoError(t, dead.socket.Close())
	require.NoError(t, holder.socket.Close())

	success := patient.expect(pb.Command_PRODUCER_SUCCESS).ProducerSuccess
	require.True(t, success.GetReady())
	require.Greater(t, success.GetTopicEpoch(), uint64(1))
	patient.write(sendOf(0, "mine"))
	patient.receipt()
}

func testJavaSkipsARefusedMessage(t *testing.T, r *rig, topic string) {
	c := dial(t, r.ServiceURL())
	c.command(&pb.Command{Type: pb.Command_CONNECT.Enum(), Connect: &pb.Connect{ClientVersion: new("Pulsar-Java-v4.2.4")}})
	c.expect(pb.Command_CONNECTED)
	c.produce(topic, &pb.Producer{})
	settings := policy.Settings{MaxMessageSize: new(3), Deduplication: new(true)}
	require.NoError(t, admin.New(r.AdminURL()).SetPolicies(t.Context(), admin.OfTopic(names.Topic(topic)), settings))

	c.write(sendOf(0, "one"), sendOf(1, "too long"), sendOf(0, "dup"), sendOf(2, "two"))
	c.receipt()
	refusal := c.expect(pb.Command_SEND_ERROR).SendError
	require.Equal(t, pb.Code_NotAllowedError, refusal.GetCode())
	require.EqualValues(t, 1, refusal.GetSequenceId())
	duplicate := c.receipt()
	require.Equal(t, [2]int64{-1, -1}, [2]int64{duplicate.Ledger, duplicate.Entry})
	c.receipt()
	require.Equal(t, []string{"one", "two"}, contents(t, r.client, topic))
}

func testMarkers(t *testing.T, r *rig, topic string) {
	c := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{Name: new("pulsar.repl.west-->east")})
	c.write(sendOf(7, "message"), frameOf(0, entryOf(0, &pb.Metadata{MarkerType: new(int32(10))}, "snapshot request")))
	require.EqualValues(t, 7, c.receipt().Sequence)
	require.Zero(t, c.receipt().Sequence)
	require.Equal(t, []string{"message"}, contents(t, r.client, topic))
}

func testEncryptedChunks(t *testing.T, r *rig, topic string) {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	require.NoError(t, err)
	save := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "key.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	keys := crypto.NewFileKeyReader(save("PUBLIC KEY", public), save("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)))

	consumer := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic, Decryption: &client.MessageDecryptionInfo{KeyReader: keys}})
	producer := newProducer(t, r.client, client.ProducerOptions{
		Topic: topic, DisableBatching: true, EnableChunking: true, ChunkMaxMessageSize: 1000,
		Encryption: &client.ProducerEncryptionInfo{KeyReader: keys, Keys: []string{"k"}},
	})
	want := []string{"small", string(bytes.Repeat([]byte("0123456789"), 450))}
	publish(t, producer, want)
	require.Equal(t, want, payloads(take(t, consumer.Receive, 2)))
}
