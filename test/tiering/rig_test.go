//go:build s3

package tiering

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/perf"
	"github.com/longhaul-mq/longhaul/test/seaweed"
)

const (
	// patience bounds each wait. Only a hang should ever reach it.
	patience = 90 * time.Second
	poll     = 200 * time.Millisecond

	messageSize = 16 << 10
	perMiB      = 1 << 20 / messageSize
)

var seed = flag.Uint64("seed", rand.Uint64(), "seed of the moments at which processes are killed")

func TestMain(m *testing.M) {
	// The tests mostly wait, so more run at once than there are cores.
	err := flag.Set("test.parallel", "4")
	for name, value := range seaweed.Environment() {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		panic(err)
	}
	demotest.Main(m)
}

func eventually(t *testing.T, condition func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, condition, patience, poll)
}

// rig is some nodes and an S3 server of their own.
type rig struct {
	*demo.Demo
	s3 *seaweed.Server
}

// start runs a node in each region. A small disk makes for small data files, so that
// what is freed shows.
func start(t *testing.T, mode demo.Mode, regions ...string) rig {
	s3, err := seaweed.Start(t.Context(), t.TempDir())
	require.NoError(t, err)
	t.Cleanup(s3.Kill)
	return rig{demotest.Run(t, demo.Options{Mode: mode, Regions: regions, NodeFlags: []string{"--s3-endpoint", s3.Endpoint, "--max-disk", "384MiB"}}), s3}
}

// try runs a command against a node.
func try(at *demo.Node, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, demotest.Binary(), append(args, "--url", at.AdminURL)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LONGHAUL_") })
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func longhaul(t require.TestingT, at *demo.Node, args ...string) string {
	output, err := try(at, args...)
	require.NoError(t, err, "longhaul %v: %s", args, output)
	return output
}

// stream is a topic whose nth message can be worked out, and its prefix in the bucket.
type stream struct {
	t      *testing.T
	rig    rig
	at     *demo.Node
	api    *client.Client
	topic  names.Topic
	prefix string
	sent   int64
	reads  int
}

// stream gives a namespace a prefix of its own, further policies, and a topic.
func (r rig) stream(t *testing.T, at, namespace string, policies ...string) *stream {
	s := &stream{t: t, rig: r, at: r.Node(at), topic: names.Topic("persistent://public/" + namespace + "/events"), prefix: "of/" + namespace}
	if s.api = client.New(s.at.AdminURL); namespace != "default" {
		longhaul(t, s.at, "namespace", "create", "public/"+namespace)
	}
	s.set(append(policies, "--deduplication=on", "--cold-to=s3://"+seaweed.Bucket+"/"+s.prefix)...)
	require.NoError(t, s.api.CreateTopic(t.Context(), s.topic, 0))
	return s
}

func (s *stream) set(policies ...string) {
	longhaul(s.t, s.at, append([]string{"namespace", "set", string(s.topic.Namespace())}, policies...)...)
}

func payload(n int64) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], uint64(n))
	text := make([]byte, messageSize)
	_, _ = rand.NewChaCha8(key).Read(text) // never fails
	return text
}

// send publishes further messages, so many a second or with 0 at full speed.
func (s *stream) send(count int64, rate float64) error {
	first := s.sent
	s.sent += count
	_, err := perf.Produce(s.t.Context(), perf.ProduceOptions{
		Options: perf.Options{ServiceURL: s.at.ServiceURL, Topic: string(s.topic), Count: count, Window: perMiB, Timeout: patience},
		Size:    messageSize, Rate: rate, Payload: func(n int64) []byte { return payload(first + n) },
	})
	return err
}

func (s *stream) publish(count int64) {
	s.t.Helper()
	require.NoError(s.t, s.send(count, 0))
}

// read requires a new subscription at a node to get every message from one on, whole and
// in order. It calls before, if set, ahead of each.
func (s *stream) read(at *demo.Node, next int64, before func(n int64) error) {
	s.t.Helper()
	s.reads++
	_, err := perf.Consume(s.t.Context(), perf.ConsumeOptions{
		Options:      perf.Options{ServiceURL: at.ServiceURL, Topic: string(s.topic), Count: s.sent - next, Window: perMiB, Timeout: patience, Silence: patience},
		Subscription: fmt.Sprint("read-", s.reads),
		Check: func(got []byte) (err error) {
			if before != nil {
				err = before(next)
			}
			if !bytes.Equal(got, payload(next)) {
				err = fmt.Errorf("it is not message %d", next)
			}
			next++
			return err
		},
	})
	require.NoError(s.t, err)
	require.Equal(s.t, s.sent, next)
	require.EqualValues(s.t, s.sent, s.internal(s.t).EntriesAdded, "nothing else is in the topic")
}

func (s *stream) stats(t require.TestingT) client.TopicStats {
	stats, err := s.api.Stats(s.t.Context(), s.topic)
	require.NoError(t, err)
	return stats
}

func (s *stream) internal(t require.TestingT) client.InternalStats {
	stats, err := s.api.InternalStats(s.t.Context(), s.topic)
	require.NoError(t, err)
	return stats
}

// objects returns how many the stream has, and their bytes.
func (s *stream) objects(t require.TestingT) (count int, size int64) {
	objects, err := s.rig.s3.Objects(s.t.Context(), s.prefix)
	require.NoError(t, err)
	for _, bytes := range objects {
		size += bytes
	}
	return len(objects), size
}

// awaitCold waits until the stores hold none of the messages.
func (s *stream) awaitCold() {
	s.t.Helper()
	eventually(s.t, func(c *assert.CollectT) {
		where, err := s.api.Where(s.t.Context(), s.topic)
		require.NoError(c, err)
		require.NotEmpty(c, where.Ranges)
		require.Equal(c, client.Range{Last: new(uint64(s.sent - 1)), Regions: []string{}, Bucket: "s3://" + seaweed.Bucket + "/" + s.prefix}, where.Ranges[0])
	})
}

// awaitNothing waits until the bucket has nothing of the stream, finished or not.
func (s *stream) awaitNothing() {
	s.t.Helper()
	eventually(s.t, func(c *assert.CollectT) {
		objects, err := s.rig.s3.Objects(s.t.Context(), s.prefix)
		require.NoError(c, err)
		require.Empty(c, objects)
		unfinished, err := s.rig.s3.Unfinished(s.t.Context(), s.prefix)
		require.NoError(c, err)
		require.Empty(c, unfinished)
	})
}

// restart empties the nodes' caches.
func (r rig) restart(t *testing.T, target string) {
	t.Helper()
	require.NoError(t, r.Kill(target))
	require.NoError(t, r.Start(t.Context(), target))
}

// diskUse is the space that a node's data files take.
func diskUse(t require.TestingT, n *demo.Node) (bytes int64) {
	require.NoError(t, filepath.Walk(n.DataDir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && filepath.Ext(path) == ".data" {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return bytes
}
