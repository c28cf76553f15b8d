//go:build s3

package bucket_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/test/seaweed"
)

func TestS3(t *testing.T) {
	server, err := seaweed.Start(t.Context(), t.TempDir())
	require.NoError(t, err)
	defer server.Kill()
	for name, value := range seaweed.Environment() {
		t.Setenv(name, value)
	}
	open := func(name string) bucket.Bucket {
		b, err := bucket.Settings{Endpoint: server.Endpoint}.Open("", "", name)
		require.NoError(t, err)
		return b
	}
	list := func(b bucket.Bucket) error { return b.List(t.Context(), "", func(string, int64) bool { return true }) }
	suite(t, open(seaweed.Bucket))
	require.ErrorIs(t, list(open("no-such-bucket")), bucket.ErrNoBucket)

	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	err = list(open(seaweed.Bucket))
	require.ErrorIs(t, err, bucket.ErrRefused)
	require.ErrorContains(t, err, "credentials")
}
