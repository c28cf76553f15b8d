package internal_test

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const prefix = "github.com/longhaul-mq/longhaul/internal/"

// layers go from the bottom up. A package may import those of lower layers, and
// those under its own folder's name.
var layers = [][]string{
	{"alarm", "budget", "fifo", "fuzztest", "health", "names", "prefetch", "sheet", "varint", "vfs"},
	{"audit", "entry", "pki", "policy", "segment"},
	{"store", "meta", "transport"},
	{"netmap"},
	{"log"},
	{"catalog", "subscription"},
	{"auth", "compaction", "navigator"},
	{"forecast", "schema", "topic"},
	{"feed", "scheduler", "relay", "tier"},
	{"link", "membership", "regional"},
	{"shadow"},
	{"failover", "pilot", "proof", "txn"},
	{"backup", "metrics", "pulsar"},
	{"gateway"},
	{"admin", "console"},
	{"node"},
	{"migrate", "wan", "perf"},
	{"demo"},
	{"cli"},
}

// withoutIO are the packages whose decisions run under simulation.
var withoutIO = []string{"forecast", "log", "navigator", "subscription"}

func top(path string) string {
	first, _, _ := strings.Cut(path, "/")
	return first
}

func layerOf(path string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, top(path)) })
}

func TestImportsPointDown(t *testing.T) {
	require.NoError(t, filepath.WalkDir(".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() || path == "." {
			return err
		}
		require.NotEqual(t, -1, layerOf(path), "%s is in no layer", path)
		pkg, _ := build.ImportDir(path, 0) // A folder without Go files imports nothing.
		for _, imported := range pkg.Imports {
			if inner, ours := strings.CutPrefix(imported, prefix); ours && top(inner) != top(path) {
				require.Less(t, layerOf(inner), layerOf(path), "%s imports %s", path, inner)
			}
			if slices.Contains(withoutIO, path) {
				require.NotContains(t, []string{"net", "os", prefix + "meta", prefix + "store", prefix + "transport"}, imported, path)
			}
		}
		return nil
	}))
}
