// Package seaweed runs SeaweedFS, a real S3 server, for tests and benchmarks. It needs
// the program weed on PATH.
//
// The server is one process (master, volume server, filer and gateway) that listens on
// loopback only, reports to nobody, and wants credentials. A Server is not safe for
// concurrent use, but its Client is.
package seaweed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The server's only credentials, and the bucket that it starts with.
const (
	AccessKey = "longhaul-test"
	SecretKey = "secret-of-the-test-server"
	Bucket    = "cold"
)

const (
	identities = `{"identities": [{"name": "longhaul", "actions": ["Admin", "Read", "List", "Tagging", "Write"],
		"credentials": [{"accessKey": "` + AccessKey + `", "secretKey": "` + SecretKey + `"}]}]}`
	// probe is an object that shows whether the server has found its volumes.
	probe = "probe"
	// tethered runs weed until its standard input ends.
	tethered = `exec 3<&0; "$0" "$@" & server=$!; (read -r _ <&3; kill -9 $server) & wait $server`
	// patience bounds a start.
	patience = 90 * time.Second
)

// Server is SeaweedFS with its data. It keeps its address across restarts.
type Server struct {
	// Endpoint is the URL of the S3 gateway.
	Endpoint string
	Client   *minio.Client

	dir  string
	args []string
	// lifeline ends the server when it is closed, also by the end of this process.
	lifeline io.Closer
	// sockets are files that the server leaves behind.
	sockets []string
	exited  chan struct{}
}

// Environment has the variables that give a process the server's credentials.
func Environment() map[string]string {
	return map[string]string{"AWS_ACCESS_KEY_ID": AccessKey, "AWS_SECRET_ACCESS_KEY": SecretKey, "AWS_SESSION_TOKEN": ""}
}

// Start runs a new server in dir, and returns once it takes objects. The caller must Kill it.
// Large uploads wait until it is 15 s old.
func Start(ctx context.Context, dir string) (*Server, error) {
	program, err := exec.LookPath("weed")
	if err != nil {
		return nil, fmt.Errorf("install SeaweedFS, which conda-forge has as seaweedfs: %w", err)
	}
	s := &Server{dir: dir, args: []string{
		"-c", tethered, program, "-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=4096", "-volume.max=32", "-volume.minFreeSpace=64MiB", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=identities.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0",
	}}
	var address string
	var listeners []net.Listener
	for _, name := range []string{"master.port.grpc", "master.port", "volume.port.grpc", "volume.port", "filer.port.grpc", "filer.port", "s3.port.grpc", "s3.port"} {
		listener, err := listen()
		if err != nil {
			return nil, err
		}
		listeners, address = append(listeners, listener), listener.Addr().String()
		port := listener.Addr().(*net.TCPAddr).Port
		s.args = append(s.args, fmt.Sprintf("-%s=%d", name, port))
		if part, ok := strings.CutSuffix(name, ".port.grpc"); ok {
			s.sockets = append(s.sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, port))
		}
	}
	s.Endpoint = "http://" + address
	s.Client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	for _, listener := range listeners {
		err = errors.Join(err, listener.Close())
	}
	if err = errors.Join(err, os.WriteFile(filepath.Join(dir, "identities.json"), []byte(identities), 0o600)); err != nil {
		return nil, err
	}
	return s, s.launch(ctx, func(ctx context.Context) error {
		if err := s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}); err != nil && !strings.HasPrefix(minio.ToErrorResponse(err).Code, "BucketAlready") {
			return err
		}
		const size = 64 << 10 // too large to be kept with its name
		_, err := s.Client.PutObject(ctx, Bucket, probe, strings.NewReader(strings.Repeat("x", size)), size, minio.PutObjectOptions{})
		return err
	})
}

// listen takes a port below those that the system gives to connections, so that it is
// still free after a restart.
func listen() (listener net.Listener, err error) {
	for range 1000 {
		if listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", 10_000+rand.IntN(10_000))); err == nil {
			break
		}
	}
	return listener, err
}

// Kill ends the server with SIGKILL, if it runs.
func (s *Server) Kill() {
	_ = s.lifeline.Close() // fails only if it has ended
	<-s.exited
	for _, socket := range s.sockets {
		_ = os.Remove(socket) // Not every release makes them.
	}
}

// Resume starts a killed server again, and returns once it serves what it had.
func (s *Server) Resume(ctx context.Context) error {
	return s.launch(ctx, func(ctx context.Context) error { return s.Download(ctx, probe, io.Discard) })
}

func (s *Server) launch(ctx context.Context, ready func(context.Context) error) error {
	log, err := os.Create(filepath.Join(s.dir, "weed.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	process, exited := exec.Command("sh", s.args...), make(chan struct{})
	// The user's own settings and credentials do not reach it.
	process.Env = []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}
	process.Dir, process.Stdout, process.Stderr = s.dir, log, log
	if s.lifeline, err = process.StdinPipe(); err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	s.exited = exited
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	go func() {
		_ = process.Wait() // It only ends by a signal or with a log that says why.
		close(exited)
		cancel()
	}()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		attempt, end := context.WithTimeout(ctx, 5*time.Second)
		err = ready(attempt)
		if end(); err == nil {
			return nil
		}
	}
	s.Kill()
	text, _ := os.ReadFile(log.Name()) // The error is worth having without it.
	return fmt.Errorf("SeaweedFS is not ready: %w\nits log ends:\n%s", errors.Join(err, ctx.Err()), text[max(0, len(text)-3000):])
}

// Download writes out an object of Bucket.
func (s *Server) Download(ctx context.Context, key string, to io.Writer) error {
	body, _, _, err := minio.Core{Client: s.Client}.GetObject(ctx, Bucket, key, minio.GetObjectOptions{})
	if err != nil {
		return err
	}
	defer body.Close()
	// The wrapper keeps the destination from choosing a smaller buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{to}, body, make([]byte, 1<<20))
	return err
}

// Objects returns the size of each object under a prefix of Bucket.
func (s *Server) Objects(ctx context.Context, prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	for object := range s.Client.ListObjectsIter(ctx, Bucket, minio.ListObjectsOptions{Prefix: prefix + "/", Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		sizes[object.Key] = object.Size
	}
	return sizes, ctx.Err()
}

// Unfinished lists the multipart uploads under a prefix of Bucket.
func (s *Server) Unfinished(ctx context.Context, prefix string) (keys []string, err error) {
	for upload := range s.Client.ListIncompleteUploads(ctx, Bucket, prefix+"/", true) {
		keys, err = append(keys, upload.Key), errors.Join(err, upload.Err)
	}
	return keys, err
}
