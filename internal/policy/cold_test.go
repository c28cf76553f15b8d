package policy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestColdIsResolved(t *testing.T) {
	const pulsars = `"offload_policies": {"managedLedgerOffloadDriver": "S3", "managedLedgerOffloadBucket": "old/x", "managedLedgerOffloadThresholdInBytes": 5,
		"s3ManagedLedgerOffloadServiceEndpoint": "http://localhost:1/", "managedLedgerOffloadDeletionLagInMillis": -7, "gcsManagedLedgerOffloadBucket": null,
		"s3ManagedLedgerOffloadRoleSessionName": "pulsar-s3-offload", "s3ManagedLedgerOffloadMaxBlockSizeInBytes": 67108864}`
	for text, want := range map[string]Cold{
		`{"cold_to": "s3://abc/a/b//", "cold_after": 0}`:       {HotBytes: -1, To: "s3://abc/a/b"},
		`{"cold_to": "west", "cold_after": 60, "hot_size": 9}`: {After: time.Minute, HotBytes: 9, To: "west"},
		`{` + pulsars + `}`: {-1, 5, "s3://old/x", "http://localhost:1", "", -1},
		`{` + pulsars + `, "hot_size": -1, "cold_to": "s3://new"}`: {-1, -1, "s3://new", "http://localhost:1", "", -1},
	} {
		s, err := patched(text)
		require.NoError(t, err, text)
		require.Equal(t, want, Builtin.With(s).Cold, text)
	}
	s, err := patched(`{"regions": ["west", "east", "west"], "cold_to": "south"}`)
	require.NoError(t, err)
	require.Equal(t, []string{"east", "west"}, *s.Regions)
	require.ErrorContains(t, s.Check(OnNamespace), "not among the allowed regions")
}

func TestColdRefusalsNameTheCauseAndQuoteNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		`{"goal": "speed"}`:                        "latency",
		`{"regions": ["a b"]}`:                     "not the name of a region",
		`{"cold_to": ""}`:                          "s3://BUCKET",
		`{"cold_to": "https://me:hush@localhost"}`: "--s3-endpoint",
		`{"cold_to": "s3://me:hush@abc"}`:          "no credentials",
		`{"cold_to": "s3://"}`:                     "bucket's name",
		`{"cold_to": "s3://abc/../x"}`:             "prefix",
		`{"cold_to": "s3://abc/a//b"}`:             "prefix",
		`{"offload_policies": {"managedLedgerOffloadDriver": "filesystem"}}`:                            "filesystem",
		`{"offload_policies": {"s3ManagedLedgerOffloadCredentialSecret": "hush"}}`:                      "s3ManagedLedgerOffloadCredentialSecret",
		`{"offload_policies": {"managedLedgerExtraConfigurations": {"key": "hush"}}}`:                   "managedLedgerExtraConfigurations",
		`{"offload_policies": {"s3ManagedLedgerOffloadReadBufferSizeInBytes": 4096}}`:                   "no effect",
		`{"offload_policies": {"offloadersDirectory": "/hush"}}`:                                        "no effect",
		`{"offload_policies": {"S3MANAGEDLEDGEROFFLOADBUCKET": "abc"}}`:                                 "not supported",
		`{"offload_policies": {"managedLedgerOffloadThresholdInBytes": "hush"}}`:                        "wrong type",
		`{"offload_policies": {"managedLedgerOffloadServiceEndpoint": "http://me:hush@localhost"}}`:     "no credentials",
		`{"offload_policies": {"s3ManagedLedgerOffloadServiceEndpoint": "http://localhost/?key=hush"}}`: "no path",
	} {
		_, err := patched(text)
		require.ErrorIs(t, err, ErrInvalid, text)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hush")
	}
}

func TestTheLaterWayOfWritingColdWins(t *testing.T) {
	var s Settings
	set := func(name, text string) {
		before := s
		f, _ := FieldNamed(name)
		require.NoError(t, f.Set(&s, []byte(text)))
		s.Supersede(&before)
	}
	set("hot_size", "1")
	set("cold_after", "60")
	set("offload_policies", `{"managedLedgerOffloadAutoTriggerSizeThresholdBytes": 2, "s3ManagedLedgerOffloadBucket": "abc", "managedLedgerOffloadMaxThreads": 4}`)
	require.Equal(t, Cold{After: time.Minute, HotBytes: 2, To: "s3://abc"}, Builtin.With(&s).Cold)
	require.Equal(t, []string{"managedLedgerOffloadMaxThreads"}, s.Offload.Inert())
	set("hot_size", "3")
	set("cold_to", `"west"`)
	require.JSONEq(t, `{"managedLedgerOffloadAutoTriggerSizeThresholdBytes": 3, "managedLedgerOffloadMaxThreads": 4}`, string(encode(s.Offload)))
	set("hot_size", "null")
	set("cold_to", "null")
	require.Equal(t, Cold{After: time.Minute, HotBytes: -1}, Builtin.With(&s).Cold)
}
