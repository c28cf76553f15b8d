package names

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseTopic(t *testing.T) {
	for given, want := range map[string]Topic{
		"orders":                    "persistent://public/default/orders",
		"acme/app/orders":           "persistent://acme/app/orders",
		"persistent://a/b/ü & 100%": "persistent://a/b/ü & 100%",
	} {
		got, err := ParseTopic(given)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, given := range []string{
		"", "a/b", "a/b/", "a/b/c/d", "../b/c", "a b/c/d", "other://a/b/c", "non-persistent://a/b/c/d", "line\nbreak", "\xff", strings.Repeat("x", MaxLength),
	} {
		_, err := ParseTopic(given)
		require.ErrorIs(t, err, ErrInvalid, given)
	}
}

func TestSplitPartition(t *testing.T) {
	base := TopicAt("a/b-partition-1/c")
	got, index := base.Partition(12).SplitPartition()
	require.Equal(t, base, got)
	require.Equal(t, 12, index)
	for _, plain := range []Topic{base, base + "-partition-", base + "-partition-01", base + "-partition--1", TopicAt("a/b/-partition-1")} {
		got, index = plain.SplitPartition()
		require.Equal(t, plain, got)
		require.Equal(t, -1, index)
	}
}

func TestPathsTellTopicsApart(t *testing.T) {
	paths := map[string]bool{}
	for _, domain := range []string{Persistent, NonPersistent} {
		for _, ns := range []Namespace{"a/b", "a/non-persistent", "non-persistent/non-persistent"} {
			for _, local := range []string{"c", "non-persistent", "c-partition-1"} {
				name, err := ParseTopic(domain + "://" + string(ns) + "/" + local)
				require.NoError(t, err)
				require.Equal(t, []any{domain, ns, local}, []any{name.Domain(), name.Namespace(), name.Local()})
				require.Equal(t, name, TopicAt(name.Path()))
				require.True(t, strings.HasPrefix(name.Path(), string(ns)+"/"))
				for other := range paths {
					require.False(t, strings.HasPrefix(name.Path()+"/", other+"/"))
				}
				paths[name.Path()] = true
			}
		}
	}
}
