package node

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVersionOfABuild(t *testing.T) {
	const revision = "0123456789abcdef0123456789abcdef01234567"
	checkout := []debug.BuildSetting{{Key: "vcs.revision", Value: revision}}
	for _, c := range []struct {
		module          string
		settings        []debug.BuildSetting
		version, commit string
	}{
		{"(devel)", nil, "devel", ""},
		{"v1.2.3", nil, "1.2.3", ""},
		{"v1.2.3+dirty", checkout, "1.2.3+dirty", revision},
		{"v0.0.0-20270102030405-0123456789ab", nil, "0.0.0-20270102030405-0123456789ab", revision[:12]},
	} {
		version, commit := versionOf(&debug.BuildInfo{Main: debug.Module{Version: c.module}, Settings: c.settings})
		require.Equal(t, []string{c.version, c.commit}, []string{version, commit})
	}
}
