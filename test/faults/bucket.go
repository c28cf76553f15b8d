package faults

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/test/seaweed"
)

const bucketPrefix = "soak"

// What nodes do with objects.
const (
	objectsWritten = "written"
	objectsDeleted = "deleted"
	// An upload is read back once, so a range that is fetched again is for a reader.
	rangesRead = "read"
)

// bucket is a real S3 server, behind a proxy that counts what it has done for the nodes.
type bucket struct {
	*seaweed.Server
	url  string
	done tally[string]

	mu sync.Mutex
	// fetched has the ranges of each object that have been.
	fetched map[string]map[string]bool
}

func startBucket(ctx context.Context, t *testing.T, dir string) *bucket {
	for name, value := range seaweed.Environment() {
		t.Setenv(name, value)
	}
	require.NoError(t, os.Mkdir(dir, 0o700))
	server, err := seaweed.Start(ctx, dir)
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	target, err := url.Parse(server.Endpoint)
	require.NoError(t, err)

	b := &bucket{Server: server, fetched: map[string]map[string]bool{}}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = b.count
	// A node sees a dead server as it would without the proxy: it gets no answer.
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	front := httptest.NewServer(proxy)
	t.Cleanup(front.Close)
	b.url = front.URL
	return b
}

func (b *bucket) count(response *http.Response) error {
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	request := response.Request
	key, part := request.URL.Path, request.Header.Get("Range")
	ranges, exists := b.fetched[key]
	switch {
	case request.Method == http.MethodPut:
		b.fetched[key] = map[string]bool{}
		b.done.add(objectsWritten, 1)
	case !exists:
	case request.Method == http.MethodDelete:
		delete(b.fetched, key)
		b.done.add(objectsDeleted, 1)
	case ranges[part]:
		b.done.add(rangesRead, 1)
	default:
		ranges[part] = true
	}
	return nil
}
