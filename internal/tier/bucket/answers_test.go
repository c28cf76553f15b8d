package bucket

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
)

func TestAnswersAreClassified(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	failure := func(code string) string { return "<Error><Code>" + code + "</Code></Error>" }
	get := func(b Bucket) error { _, err := b.Get(t.Context(), "k", 0, 1); return err }
	list := func(b Bucket) error { return b.List(t.Context(), "", func(string, int64) bool { return true }) }
	put := func(b Bucket) error { return b.Put(t.Context(), "k", []byte("x")) }
	remove := func(b Bucket) error { return b.Delete(t.Context(), "k") }
	complete := func(b Bucket) error { return b.Complete(t.Context(), Upload{"k", "u"}, []string{"tag"}) }
	for _, c := range []struct {
		call   func(Bucket) error
		status int
		body   string
		final  error // nil if waiting may cure it
		text   string
	}{
		{get, 404, failure("NoSuchKey"), ErrNoObject, ""},
		{list, 404, failure("NoSuchBucket"), ErrNoBucket, ""},
		{complete, 404, failure("NoSuchUpload"), ErrNoObject, ""},
		{get, 404, "404 page not found", nil, "proxy"},
		{list, 404, "<html><body>no such route</body></html>", nil, "proxy"},
		{remove, 404, "", nil, "proxy"},
		{complete, 200, failure("InternalError"), nil, "InternalError"},
		{complete, 200, failure("SlowDown"), nil, "SlowDown"},
		{put, 503, failure("SlowDown"), nil, "SlowDown"},
		{put, 400, failure("BadDigest"), nil, "BadDigest"},
		{put, 400, failure("ExpiredToken"), ErrRefused, "have expired"},
		{get, 403, failure("InvalidObjectState"), ErrRefused, "storage class"},
		{get, 403, failure("RequestTimeTooSkewed"), ErrRefused, "clock"},
		{get, 403, failure("AccessDenied"), ErrRefused, "credentials"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		t.Cleanup(server.Close)
		b, err := Settings{Endpoint: server.URL, Region: "here"}.Open("", "", "cold")
		require.NoError(t, err)
		err = c.call(b)
		require.ErrorContains(t, err, c.text, "%d %s", c.status, c.body)
		for _, final := range []error{ErrNoObject, ErrNoBucket, ErrShort, ErrRefused} {
			require.Equal(t, errors.Is(c.final, final), errors.Is(err, final), "%d %s: %v", c.status, c.body, err)
		}
	}
}

// role gives keys that hold for an hour, and are due for renewal after 48 minutes.
type role struct {
	credentials.Provider
	due   time.Time
	id    string
	err   error
	asked int
}

func (r *role) IsExpired() bool { return time.Now().After(r.due) }

func (r *role) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	if r.asked++; r.err != nil {
		return credentials.Value{}, r.err
	}
	r.due = time.Now().Add(48 * time.Minute)
	return credentials.Value{AccessKeyID: r.id, Expiration: time.Now().Add(time.Hour)}, nil
}

func TestARolesKeysOutlastAFailedRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &role{id: "first"}
		source := credentials.New(&keys{Provider: &credentials.Chain{}, role: r})
		uses := func(id string, asked int) {
			t.Helper()
			for range 3 {
				got, err := source.GetWithContext(nil)
				require.NoError(t, err)
				require.Equal(t, id, got.AccessKeyID)
			}
			require.Equal(t, asked, r.asked)
		}
		uses("first", 1)
		r.err = errors.New("throttled")
		time.Sleep(50 * time.Minute)
		uses("first", 2)
		time.Sleep(11 * time.Minute)
		_, err := source.GetWithContext(nil)
		require.ErrorIs(t, err, r.err)
		r.id, r.err = "second", nil
		uses("second", 4)
	})
}
