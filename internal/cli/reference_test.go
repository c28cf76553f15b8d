package cli

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

func readPage(t *testing.T, name string) string {
	page, err := os.ReadFile("../../docs/" + name)
	require.NoError(t, err)
	return string(page)
}

func TestConfigurationPageAgreesWithTheFlags(t *testing.T) {
	type row struct {
		variable, byDefault string
		nodeOnly            bool
	}
	page, rows := readPage(t, "configuration.md"), map[string]row{}
	for section := range strings.SplitSeq(page, "\n## ") {
		for _, cells := range regexp.MustCompile("(?m)^\\| `([a-z0-9-]+)` \\| `(\\w+)` \\|([^|]*)\\| [^|]+ \\|$").FindAllStringSubmatch(section, -1) {
			require.NotContains(t, rows, cells[1], "it has two rows")
			rows[cells[1]] = row{cells[2], cells[3], strings.HasPrefix(section, "Only for `node`")}
		}
	}
	node, standalone := newNodeCommand().Flags(), newStandaloneCommand().Flags()
	acceptDays(node)
	require.Subset(t, flagNames(node), flagNames(standalone))
	require.ElementsMatch(t, flagNames(node), slices.Collect(maps.Keys(rows)), "A is the flags, and B the rows of docs/configuration.md")

	statedDefault := regexp.MustCompile(`\(default "?([^" :)]+)"?\)`)
	node.VisitAll(func(flag *pflag.Flag) {
		r, want := rows[flag.Name], flag.DefValue
		require.Equal(t, variableName(flag.Name), r.variable)
		require.Equal(t, standalone.Lookup(flag.Name) == nil, r.nodeOnly, "whether %s is only for node", flag.Name)
		if stated := statedDefault.FindStringSubmatch(flag.Usage); stated != nil {
			want = stated[1]
		}
		if slices.Contains([]string{"", "0", "[]"}, want) {
			require.NotRegexp(t, "^ `[^`]+` $", r.byDefault, "%s has no fixed default", flag.Name)
		} else {
			require.Contains(t, strings.ToLower(r.byDefault), "`"+strings.ToLower(want)+"`", "the default of %s", flag.Name)
		}
	})

	_, example, _ := strings.Cut(page, "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	cmd := newNodeCommand()
	require.NoError(t, loadSettingsFile(cmd.Flags(), writeSettings(t, example)))
	require.True(t, cmd.Flags().Changed("region"))
}

func TestCommandLinePageNamesEveryCommand(t *testing.T) {
	page := readPage(t, "cli.md")
	for _, cmd := range newRootCommand().Commands() {
		require.True(t, regexp.MustCompile("`"+cmd.Name()+`\b`).MatchString(page), "docs/cli.md leaves out %s", cmd.Name())
	}
}
