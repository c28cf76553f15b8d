package names

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzNames(f *testing.F) {
	seeds := []string{"orders", "a/b", "a/b/c-partition-12", "persistent://a/b/c", "non-persistent://a/b/c", "pulsar/system/__change_events"}
	fuzztest.Run(f, seeds, func(t *testing.T, text []byte) {
		if _, err := ParseNamespace(string(text)); err != nil {
			require.ErrorIs(t, err, ErrInvalid)
		}
		name, err := ParseTopic(string(text))
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
			return
		}
		again, err := ParseTopic(string(name))
		require.NoError(t, err)
		require.Equal(t, name, again)
		require.Equal(t, name, TopicAt(name.Path()))
		require.Equal(t, string(name), name.Domain()+"://"+string(name.Namespace())+"/"+name.Local())
		if base, i := name.SplitPartition(); i >= 0 {
			require.Equal(t, name, base.Partition(i))
		}
	})
}
