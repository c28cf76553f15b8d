//go:build scale && linux

package abuse

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const messageBytes = 256 << 10

// onSmallDisk is a node at its defaults, with all its data on a file system of 320 MiB.
type onSmallDisk struct {
	t       *testing.T
	disk    string
	admin   *client.Client
	clients pulsar.Client
}

func startOnSmallDisk(t *testing.T) *onSmallDisk {
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=320m,nr_inodes=1000"); err != nil {
		t.Skipf("cannot mount a file system: %v", err)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	service, admin := freeAddress(t), freeAddress(t)
	cmd := exec.Command(demotest.Binary(), "standalone", "--data-dir", filepath.Join(disk, "node"),
		"--listen", service, "--http-listen", admin, "--peer-listen", "127.0.0.1:0")
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // One that has ended by itself has failed the test already.
		_ = cmd.Wait()
	})
	n := &onSmallDisk{t: t, disk: disk, admin: client.New("http://" + admin), clients: connect(t, "pulsar://"+service)}
	require.Eventually(t, func() bool { _, err := n.admin.Status(n.patiently()); return err == nil }, patience, poll)
	return n
}

// freeAddress is one that a node can keep when it restarts.
func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func (n *onSmallDisk) patiently() context.Context {
	ctx, cancel := context.WithTimeout(n.t.Context(), patience)
	n.t.Cleanup(cancel)
	return ctx
}

func (n *onSmallDisk) reports(code string) bool {
	status, err := n.admin.Status(n.patiently())
	return err == nil && slices.ContainsFunc(status.Conditions, func(c health.Condition) bool { return c.Code == code })
}

// publish sends up to count messages, and returns how many were acked before the first error.
func (n *onSmallDisk) publish(topic string, count int64) (acked int64, _ error) {
	producer, err := n.clients.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	if err != nil {
		return 0, err
	}
	defer producer.Close()
	for ; acked < count; acked++ {
		if _, err := producer.Send(n.patiently(), numbered(acked, messageBytes)); err != nil {
			return acked, err
		}
	}
	return acked, nil
}

// keep makes a topic whose backlog a full disk may not drop.
func (n *onSmallDisk) keep(topic string) { subscribe(n.t, n.clients, topic).Close() }

// read checks a topic's first messages, and acks none.
func (n *onSmallDisk) read(topic string, count int64) {
	consumer := subscribe(n.t, n.clients, topic)
	defer consumer.Close()
	for i := range count {
		m, err := consumer.Receive(n.patiently())
		require.NoError(n.t, err)
		require.Equal(n.t, i, numberOf(m))
	}
}

func named(topic string) names.Topic { return names.Topic("persistent://public/default/" + topic) }

func (n *onSmallDisk) recovers() {
	require.Eventually(n.t, func() bool { _, err := n.publish("after", 3); return err == nil }, patience, poll, "publishing does not resume")
	require.Eventually(n.t, func() bool { return !n.reports("disk-full") && !n.reports("meta-full") }, patience, poll)
}

func TestDiskFilledByMessages(t *testing.T) {
	t.Parallel()
	n := startOnSmallDisk(t)
	n.keep("flood")
	acked, err := n.publish("flood", 2000)
	require.ErrorContains(t, err, "uota")
	require.True(t, n.reports("disk-full"))
	n.read("flood", acked)
	require.NoError(t, n.admin.DeleteTopic(n.patiently(), named("flood"), true))
	n.recovers()
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	t.Parallel()
	n := startOnSmallDisk(t)
	for _, topic := range []string{"kept", "doomed"} {
		n.keep(topic)
		_, err := n.publish(topic, 40)
		require.NoError(t, err)
	}
	filler, err := os.Create(filepath.Join(n.disk, "filler"))
	require.NoError(t, err)
	var fs syscall.Statfs_t
	require.NoError(t, syscall.Statfs(n.disk, &fs))
	for size := int64(fs.Bavail) * fs.Bsize; syscall.Fallocate(int(filler.Fd()), 0, 0, size) != nil; size -= fs.Bsize {
		require.Positive(t, size)
	}
	require.NoError(t, filler.Close())

	require.Eventually(t, func() bool { return n.reports("disk-full") }, patience, poll)
	_, err = n.publish("kept", 1)
	require.ErrorContains(t, err, "uota")
	n.read("kept", 40)
	require.NoError(t, n.admin.DeleteSubscription(n.patiently(), named("doomed"), "s", true))
	require.NoError(t, n.admin.DeleteTopic(n.patiently(), named("doomed"), true))
	require.False(t, n.reports("meta-member-failed"))

	require.NoError(t, os.Remove(filler.Name()))
	n.recovers()
	n.read("kept", 40)
}

// A disk can fill faster than any check. Running out of inodes does so every time: etcd's
// next snapshot fails.
func TestNodeComesBackAfterItsEtcdHasHalted(t *testing.T) {
	t.Parallel()
	n := startOnSmallDisk(t)
	n.keep("kept")
	_, err := n.publish("kept", 40)
	require.NoError(t, err)
	fillers := filepath.Join(n.disk, "fillers")
	err = os.Mkdir(fillers, 0o700)
	for i := 0; err == nil; i++ {
		err = os.WriteFile(filepath.Join(fillers, fmt.Sprint(i)), nil, 0o600)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)

	writing, stop := context.WithCancel(n.patiently())
	defer stop()
	go func() {
		for i := 0; writing.Err() == nil; i++ {
			_ = n.admin.CreateTopic(writing, named(fmt.Sprint("t", i)), 2) // The last ones fail.
		}
	}()
	require.Eventually(t, func() bool { return n.reports("meta-member-failed") }, patience, poll)
	stop()
	n.read("kept", 40)

	require.NoError(t, os.RemoveAll(fillers))
	n.recovers()
	n.read("kept", 40)
}
