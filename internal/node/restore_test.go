package node

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/tier"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket/buckettest"
)

func TestRestoreFindsSegmentsInABucketThatTheBackupLacks(t *testing.T) {
	t.Parallel()
	objects := buckettest.New()
	n := found(t, "east-1", func(c *Config) { c.OpenBucket = func(_, _, _ string) (bucket.Bucket, error) { return objects, nil } })
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	sent := 0
	publish := func() {
		producer, err := connect(t, n).CreateProducer(pulsar.ProducerOptions{Topic: string(orders), DisableBatching: true, SendTimeout: patient})
		require.NoError(t, err)
		defer producer.Close()
		for end := sent + 3; sent < end; sent++ {
			_, err := producer.Send(ctx, &pulsar.ProducerMessage{Payload: fmt.Append(nil, sent)})
			require.NoError(t, err)
		}
	}
	publish()
	data, err := n.backups.Take(ctx)
	require.NoError(t, err)
	file, err := backup.Decode(data)
	require.NoError(t, err)

	require.NoError(t, n.catalog.ConfigureNamespace(ctx, names.DefaultNamespace, func(c *catalog.Config) error {
		c.Policy.ColdTo = new("s3://cold")
		return nil
	}))
	owned, err := n.broker.Open(ctx, orders, false)
	require.NoError(t, err)
	publish()
	require.NoError(t, n.tier.Offload(owned, uint64(sent)))
	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, tier.Succeeded, n.tier.Status(owned).State)
		held, err := n.store.Segments()
		require.NoError(c, err)
		require.Len(c, held, 1)
	})
	publish()
	serial := n.meta.Serial()
	require.NoError(t, n.Close())
	require.NoError(t, os.RemoveAll(n.dir.metaDir()))

	_, err = Restore(ctx, Restoration{Config: n.config, Backup: file, Lost: []string{"nobody"}})
	require.ErrorContains(t, err, "the members are east-1")
	elsewhere := n.config
	elsewhere.Region = "west"
	_, err = Restore(ctx, Restoration{Config: elsewhere, Backup: file})
	require.ErrorContains(t, err, "a restore does not move it")
	_, err = Restore(ctx, Restoration{Config: n.config, Backup: file, Progress: func(int) func() { return func() {} }})
	require.NoError(t, err)
	n = restart(t, n)
	require.Greater(t, n.meta.Serial(), serial)
	publish()
	reader, err := connect(t, n).CreateReader(pulsar.ReaderOptions{Topic: string(orders), StartMessageID: pulsar.EarliestMessageID()})
	require.NoError(t, err)
	for i := range sent {
		message, err := reader.Next(ctx)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(i), string(message.Payload()))
	}
	reader.Close()

	// The object has a record again, so it goes with its topic.
	require.Len(t, objects.Objects(), 1)
	require.NoError(t, n.catalog.DeleteTopic(ctx, orders))
	eventually(t, func(c *assert.CollectT) { require.Empty(c, objects.Objects()) })
}

func TestIDsKeepRisingAfterARestoreFromBeforeTheyWereRaised(t *testing.T) {
	t.Parallel()
	n := found(t, "east-1", func(*Config) {})
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	producer, err := connect(t, n).CreateProducer(pulsar.ProducerOptions{Topic: string(orders), SendTimeout: patient})
	require.NoError(t, err)
	_, err = producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte("x")})
	require.NoError(t, err)
	producer.Close()
	ledger := func() int64 {
		reader, err := connect(t, n).CreateReader(pulsar.ReaderOptions{Topic: string(orders), StartMessageID: pulsar.EarliestMessageID()})
		require.NoError(t, err)
		defer reader.Close()
		message, err := reader.Next(ctx)
		require.NoError(t, err)
		return message.ID().LedgerID()
	}
	take := func() *backup.File {
		data, err := n.backups.Take(ctx)
		require.NoError(t, err)
		file, err := backup.Decode(data)
		require.NoError(t, err)
		return file
	}
	restore := func(file *backup.File) {
		require.NoError(t, n.Close())
		_, err := Restore(ctx, Restoration{Config: n.config, Backup: file, Progress: func(int) func() { return func() {} }})
		require.NoError(t, err)
		n = restart(t, n)
	}

	early := take()
	owned, err := n.broker.Open(ctx, orders, false)
	require.NoError(t, err)
	_, err = n.failover.Numberings(ctx, orders, owned.Numbering(), 1<<30) // As for a consumer from another cluster.
	require.NoError(t, err)
	last := ledger()
	require.Greater(t, last, int64(1<<30))
	for range 2 { // The second backup also predates the first restore.
		restore(early)
		before := last
		last = ledger()
		require.Greater(t, last, before)
	}
	restore(take())
	require.Equal(t, last, ledger(), "a backup that has the raises needs no other")
}

func TestACertificateIsReportedBeforeItExpires(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	for _, c := range []struct {
		age, left time.Duration
		want      health.Severity
	}{
		{60 * day, 30 * day, ""}, {80 * day, 10 * day, health.Warning}, {90 * day, -time.Second, health.Critical},
		{16 * time.Hour, 8 * time.Hour, ""}, {22 * time.Hour, 2 * time.Hour, health.Warning},
	} {
		var got health.Severity
		for _, condition := range expiry("--tls-cert", "", &x509.Certificate{NotBefore: now.Add(-c.age), NotAfter: now.Add(c.left)}, now) {
			got = condition.Severity
		}
		require.Equal(t, c.want, got, "%+v", c)
	}
}
