package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/test/manual"
)

func TestThePagesNameOnlyCommandsAndFlagsThatExist(t *testing.T) {
	pages, err := manual.ReadAll("../..")
	require.NoError(t, err)
	root, checked := newRootCommand(), 0
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, page := range pages {
		for _, code := range page.Code {
			for _, line := range code.Lines {
				for _, args := range manual.Invocations(line) {
					checked++
					if err := checkDocumented(root, args); err != nil {
						t.Errorf("%s: %s: %v", page.Path, line, err)
					}
				}
			}
		}
	}
	require.Greater(t, checked, 100)
	for _, wrong := range []string{"topics", "topic lst", "node tokn", "status --ulr x", "consume a [-z]"} {
		require.Error(t, checkDocumented(root, strings.Fields(wrong)), wrong)
	}
}

var (
	documentedVerb = regexp.MustCompile(`^[a-z][a-z-]*$`)
	documentedFlag = regexp.MustCompile(`^\[?(?:--([a-z][\w-]*)|-([a-zA-Z])\b)`)
)

// checkDocumented checks names only, because pages have placeholders for values.
func checkDocumented(root *cobra.Command, args []string) error {
	cmd, rest, err := root.Find(args)
	if err != nil {
		return err
	}
	if takesNone := !strings.Contains(cmd.Use, " "); takesNone && cmd.HasSubCommands() && len(rest) > 0 && documentedVerb.MatchString(rest[0]) {
		return fmt.Errorf("%s has no command %s", cmd.CommandPath(), rest[0])
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	for _, arg := range rest {
		if name := documentedFlag.FindStringSubmatch(arg); name != nil && cmd.Flag(name[1]) == nil && cmd.Flags().ShorthandLookup(name[2]) == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), arg)
		}
	}
	return nil
}
