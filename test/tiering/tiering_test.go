//go:build s3

package tiering

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/test/seaweed"
)

// The node's secret is wrong until it is started again.
func TestWrongCredentials(t *testing.T) {
	// No other test runs before this one calls Parallel.
	const variable, wrong = "AWS_SECRET_ACCESS_KEY", "a-mistaken-secret"
	r := func() rig {
		require.NoError(t, os.Setenv(variable, wrong))
		defer func() { require.NoError(t, os.Setenv(variable, seaweed.SecretKey)) }()
		return start(t, demo.Stretched{}, "east")
	}()
	t.Parallel()
	s := r.stream(t, "east", "default", "--cold-after=1s")
	s.publish(10)
	var status string
	eventually(t, func(c *assert.CollectT) {
		status, _ = try(s.at, "status") // Its words matter, not its exit code.
		require.Regexp(c, "(?i)credentials", status)
	})
	failure, err := try(s.at, "topic", "offload", string(s.topic))
	require.Error(t, err, failure)
	log, err := os.ReadFile(s.at.LogFile)
	require.NoError(t, err)
	require.NotContains(t, status+failure+string(log), wrong)
	require.Zero(t, s.stats(t).OffloadedSize)
	s.read(s.at, 0, nil)

	r.restart(t, "east")
	s.awaitCold()
	s.read(s.at, 0, nil)
	status, _ = try(s.at, "status") // A loaded machine gives warnings of its own.
	require.Contains(t, status, s.at.Name)
	require.NotRegexp(t, "(?i)credentials", status)
}

func TestTenTimesTheHotAllowance(t *testing.T) {
	t.Parallel()
	const hot = 16 << 20
	r := start(t, demo.Stretched{}, "east")
	s := r.stream(t, "east", "default", "--retention=forever", fmt.Sprint("--hot-size=", hot))
	// Without the server all stays on the disk, and publishing goes on.
	r.s3.Kill()
	s.publish(10 * hot / messageSize)
	require.Greater(t, diskUse(t, s.at), int64(10*hot))
	require.NoError(t, r.s3.Resume(t.Context()))
	eventually(t, func(c *assert.CollectT) {
		stats := s.stats(c)
		require.LessOrEqual(c, stats.StorageSize-stats.OffloadedSize, int64(hot+hot/2))
		require.Less(c, diskUse(c, s.at), int64(4*hot))
	})
	s.publish(perMiB)
	require.Regexp(t, `Offsets 0 to \d+ +s3://cold/of/default\n`, longhaul(t, s.at, "topic", "where", string(s.topic)))

	r.restart(t, "east")
	resumed := make(chan error, 1)
	resumed <- nil
	s.read(s.at, 0, func(n int64) error {
		if n != s.sent/10 && n != s.sent/2 {
			return nil
		}
		err := <-resumed
		r.s3.Kill()
		go func() { resumed <- r.s3.Resume(t.Context()) }()
		return err
	})
	require.NoError(t, <-resumed)
	stats := s.stats(t)
	require.Greater(t, stats.StorageSize-stats.OffloadedSize, int64(1<<20), "the newest messages stay hot")

	longhaul(t, s.at, "topic", "delete", string(s.topic), "--force")
	s.awaitNothing()
}

func TestKillsWhileTiering(t *testing.T) {
	t.Parallel()
	t.Log("-seed", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	r := start(t, demo.Stretched{}, "east")
	s := r.stream(t, "east", "default", "--retention=forever", "--hot-size=0")
	sent := make(chan error, 1)
	go func() { sent <- s.send(96*perMiB, 8*perMiB) }()
	for range 6 {
		// This starts a move, if none is under way. It may find the topic still loading.
		time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
		_ = s.api.Offload(t.Context(), s.topic, client.Latest)
		time.Sleep(time.Duration(random.Int64N(int64(300 * time.Millisecond))))
		r.restart(t, "east")
	}
	require.NoError(t, <-sent)
	s.awaitCold()
	r.restart(t, "east")
	s.read(s.at, 0, nil)

	// An abandoned object would be a second copy of some messages.
	eventually(t, func(c *assert.CollectT) {
		_, size := s.objects(c)
		require.InEpsilon(c, s.stats(c).OffloadedSize, size, 0.01)
		unfinished, err := r.s3.Unfinished(t.Context(), s.prefix)
		require.NoError(c, err)
		require.Empty(c, unfinished)
	})
	require.NoError(t, s.api.DeleteTopic(t.Context(), s.topic, true))
	r.restart(t, "east")
	s.awaitNothing()
}

func TestObjects(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Stretched{}, "east")

	t.Run("small segments are packed", func(t *testing.T) {
		s := r.stream(t, "east", "packed")
		for range 12 {
			s.publish(3)
			require.NoError(t, s.api.Unload(t.Context(), s.topic)) // It ends the segment.
		}
		require.Contains(t, longhaul(t, s.at, "topic", "offload", string(s.topic)), "KiB in S3")
		count, _ := s.objects(t)
		require.Equal(t, 1, count)
		s.awaitCold()
		require.NoError(t, s.api.Unload(t.Context(), s.topic))
		s.read(s.at, 0, nil)
		require.NoError(t, s.api.DeleteTopic(t.Context(), s.topic, true))
		longhaul(t, s.at, "namespace", "delete", "public/packed")
		s.awaitNothing()
	})

	t.Run("retention removes them", func(t *testing.T) {
		s := r.stream(t, "east", "retained", "--retention=forever")
		for range 3 {
			s.publish(2 * perMiB)
			longhaul(t, s.at, "topic", "offload", string(s.topic))
		}
		count, _ := s.objects(t)
		require.Equal(t, 3, count)
		s.set("--retention=1MiB")
		eventually(t, func(c *assert.CollectT) {
			count, _ := s.objects(c)
			require.Equal(c, 1, count)
		})
		s.read(s.at, 4*perMiB, nil)
		longhaul(t, s.at, "topic", "truncate", string(s.topic))
		s.awaitNothing()
	})

	t.Run("Pulsar's API", func(t *testing.T) {
		s := r.stream(t, "east", "pulsar")
		admin, err := pulsaradmin.NewClient(&pulsaradmin.Config{WebServiceURL: s.at.AdminURL})
		require.NoError(t, err)
		name, err := utils.GetTopicName(string(s.topic))
		require.NoError(t, err)
		namespace, err := utils.GetNamespaceName("public/pulsar")
		require.NoError(t, err)
		s.prefix = "of/one-topic"
		require.NoError(t, admin.Topics().SetOffloadPolicies(*name, utils.OffloadPolicies{
			ManagedLedgerOffloadDriver: "S3", S3ManagedLedgerOffloadBucket: seaweed.Bucket + "/" + s.prefix,
			S3ManagedLedgerOffloadServiceEndpoint: r.s3.Endpoint, ManagedLedgerOffloadDeletionLagInMillis: time.Hour.Milliseconds(),
		}))
		s.publish(10)
		require.NoError(t, admin.Topics().Offload(*name, utils.Latest))
		eventually(t, func(c *assert.CollectT) {
			status, err := admin.Topics().OffloadStatus(*name)
			require.NoError(c, err)
			require.Equal(c, utils.SUCCESS, status.Status, status.LastError)
			require.EqualValues(c, 10, status.FirstUnOffloadedMessage.EntryID)
		})
		internal, err := admin.Topics().GetInternalStats(*name)
		require.NoError(t, err)
		require.True(t, internal.Ledgers[0].Offloaded)
		require.Greater(t, s.stats(t).OffloadedSize, int64(10*messageSize))
		require.Regexp(t, `Offsets 0 to 9 +east and s3://cold/of/one-topic\n`, longhaul(t, s.at, "topic", "where", string(s.topic)))

		// The topic goes back to its namespace's prefix and lag. What has moved stays where it is.
		require.NoError(t, admin.Topics().RemoveOffloadPolicies(*name))
		require.NoError(t, admin.Namespaces().SetOffloadThreshold(*namespace, 0))
		s.awaitCold()
		s.publish(10)
		eventually(t, func(c *assert.CollectT) {
			require.Regexp(c, `Offsets 10 to 19 +s3://cold/of/pulsar\n`, longhaul(c, s.at, "topic", "where", string(s.topic)))
		})
		require.NoError(t, s.api.Unload(t.Context(), s.topic))
		s.read(s.at, 0, nil)
	})
}

func TestReadThroughAShadow(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Stretched{}, "east", "central")
	east, central := r.Node("east"), r.Node("central")
	require.NoError(t, client.New(east.AdminURL).SetDefault(t.Context(), "ownerRegions", "east"))
	s := r.stream(t, "east", "default", "--cold-after=1s")
	s.publish(4 * perMiB)
	s.awaitCold()
	require.NoError(t, s.api.Unload(t.Context(), s.topic))
	s.read(central, 0, nil)
	require.Contains(t, longhaul(t, east, "topic", "where", string(s.topic)), "Shadow")
}

func TestCopyOverALink(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Linked{}, "east", "central")
	longhaul(t, r.Node("east"), "namespace", "set", "public/default", "--replicate=none")
	s := r.stream(t, "east", "default", "--cold-after=1s")
	s.publish(4 * perMiB)
	s.awaitCold()
	r.restart(t, "east")
	s.set("--replicate=east,central")
	central := r.Node("central")
	eventually(t, func(c *assert.CollectT) { longhaul(c, central, "topic", "describe", string(s.topic)) })
	s.read(central, 0, nil)
	require.NotContains(t, longhaul(t, central, "namespace", "describe", "public/default"), "cold", "a bucket is one cluster's own")
}
