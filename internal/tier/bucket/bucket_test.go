package bucket_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket/buckettest"
)

func TestMemory(t *testing.T) { suite(t, buckettest.New()) }

// suite is all that tiering assumes of a bucket.
func suite(t *testing.T, b bucket.Bucket) {
	ctx := t.Context()
	get := func(key string, from, size int64) (string, error) {
		body, err := b.Get(ctx, key, from, size)
		if err != nil {
			return "", err
		}
		data, err := io.ReadAll(body)
		require.NoError(t, body.Close())
		return string(data), err
	}
	list := func(prefix string) map[string]int64 {
		sizes := map[string]int64{}
		require.NoError(t, b.List(ctx, prefix, func(key string, size int64) bool {
			sizes[key] = size
			return true
		}))
		return sizes
	}
	uploads := func(prefix string) []bucket.Upload {
		found, err := b.Uploads(ctx, prefix)
		require.NoError(t, err)
		return found
	}

	require.Empty(t, list("a/-"))
	require.Empty(t, uploads("a/"))
	for _, key := range []string{"a/x/1", "a/y=z/2", "ab/3"} {
		require.NoError(t, b.Put(ctx, key, []byte("0123456789")))
	}
	require.Equal(t, map[string]int64{"a/x/1": 10, "a/y=z/2": 10}, list("a/"))
	visits := 0
	require.NoError(t, b.List(ctx, "a", func(string, int64) bool { visits++; return false }))
	require.Equal(t, 1, visits)
	for _, r := range [][2]int64{{0, 1}, {0, 10}, {3, 4}, {9, 1}} {
		data, err := get("a/y=z/2", r[0], r[1])
		require.NoError(t, err)
		require.Equal(t, "0123456789"[r[0]:r[0]+r[1]], data)
	}
	for _, r := range [][2]int64{{5, 6}, {12, 1}} {
		_, err := get("a/x/1", r[0], r[1])
		require.ErrorIs(t, err, bucket.ErrShort, "range %v", r)
	}
	for range 2 {
		require.NoError(t, b.Delete(ctx, "a/x/1"))
	}
	_, err := get("a/x/1", 0, 1)
	require.ErrorIs(t, err, bucket.ErrNoObject)

	kept, err := b.Begin(ctx, "m/x/kept")
	require.NoError(t, err)
	dropped, err := b.Begin(ctx, "m/x/dropped")
	require.NoError(t, err)
	var tags []string
	for i, part := range [][]byte{bytes.Repeat([]byte("a"), bucket.MinPart), []byte("bc")} {
		_, err := b.PutPart(ctx, kept, i+1, part) // As if its answer were lost.
		require.NoError(t, err)
		tag, err := b.PutPart(ctx, kept, i+1, part)
		require.NoError(t, err)
		tags = append(tags, tag)
	}
	tag, err := b.PutPart(ctx, dropped, 1, []byte("d"))
	require.NoError(t, err)
	require.Empty(t, list("m/"))
	require.ElementsMatch(t, []bucket.Upload{kept, dropped}, uploads("m/"))
	require.Equal(t, []bucket.Upload{dropped}, uploads(dropped.Key))
	require.NoError(t, b.Complete(ctx, kept, tags))
	for _, u := range []bucket.Upload{dropped, dropped, kept} {
		require.NoError(t, b.Abort(ctx, u))
	}
	require.Error(t, b.Complete(ctx, dropped, []string{tag}))
	require.Empty(t, uploads("m/"))
	require.Equal(t, map[string]int64{kept.Key: bucket.MinPart + 2}, list("m/"))
	data, err := get(kept.Key, bucket.MinPart-1, 3)
	require.NoError(t, err)
	require.Equal(t, "abc", data)
}

func TestEndpoints(t *testing.T) {
	for _, good := range []string{"", "http://127.0.0.1:9000", "https://localhost/"} {
		require.NoError(t, bucket.Settings{Endpoint: good}.Check())
	}
	for _, bad := range []string{"localhost:9000", "s3://b", "http://", "http://localhost/b", "http://me:secret@localhost", "http://localhost?secret"} {
		err := bucket.Settings{Endpoint: bad}.Check()
		require.ErrorContains(t, err, "http://HOST", bad)
		require.NotContains(t, err.Error(), "secret")
	}
	_, err := bucket.Settings{}.Open("", "", "cold")
	require.ErrorContains(t, err, "--s3-endpoint")
}
