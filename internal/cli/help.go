package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// sections sort the top commands in the help text.
var sections = []struct {
	title    string
	commands []string
}{
	{"Run:", []string{"standalone", "node", "demo"}},
	{"Send and receive:", []string{"produce", "consume", "perf", "import"}},
	{"Administer:", []string{"tenant", "namespace", "topic", "subscription", "schema", "token"}},
	{"Operate:", []string{"status", "map", "link", "region", "audit", "backup", "restore"}},
}

// arrangeHelp sets up the help text, and the errors that point to it.
func arrangeHelp(root *cobra.Command) {
	for _, section := range sections {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(section.commands, cmd.Name()) {
				cmd.GroupID = section.title
			}
		}
	}
	root.SetHelpCommand(newHelpCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
			if like := nearest(unknown.GetSpecifiedName(), flagNames(cmd.Flags())); like != "" {
				return fmt.Errorf("%w%s", err, didYouMean("--"+like))
			}
		}
		return err
	})
}

// newHelpCommand differs from cobra's in that an unknown command is wrong usage.
func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]...",
		Short:   "Show a command's usage and an example",
		Example: "  longhaul help topic create",
		RunE: func(cmd *cobra.Command, args []string) error {
			about, rest, err := cmd.Root().Find(args)
			if err != nil {
				return err
			}
			if about.HasSubCommands() && len(rest) > 0 {
				return runGroup(about, rest)
			}
			about.InitDefaultHelpFlag()
			return about.Help()
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if about, rest, err := cmd.Root().Find(args); err == nil && len(rest) == 0 {
				return verbsOf(about), cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		},
	}
}

// synonyms are other tools' words for this one's verbs.
var synonyms = map[string][]string{
	"ls": {"list"}, "rm": {"delete", "remove"}, "delete": {"remove"}, "remove": {"delete"}, "add": {"create"},
	"get": {"describe"}, "show": {"describe"}, "info": {"describe"}, "update": {"set"}, "edit": {"set"},
}

func verbsOf(cmd *cobra.Command) (verbs []string) {
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			verbs = append(verbs, sub.Name())
		}
	}
	return verbs
}

func likelyVerb(cmd *cobra.Command, typed string) string {
	verbs := verbsOf(cmd)
	for _, verb := range synonyms[typed] {
		if slices.Contains(verbs, verb) {
			return verb
		}
	}
	return nearest(typed, verbs)
}

func flagNames(flags *pflag.FlagSet) (list []string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden && flag.Name != "help" {
			list = append(list, flag.Name)
		}
	})
	return list
}

// didYouMean ends an error with a suggestion, if there is one.
func didYouMean(like string) string {
	if like == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", like)
}

// nearest returns the known name that is at most two slips of the finger away, or
// else one that begins with what was typed.
func nearest(typed string, known []string) string {
	typed = flagName(typed)
	var best, longer string
	least := min(3, len(typed))
	for _, name := range known {
		if d := editDistance(typed, name); d < least {
			best, least = name, d
		}
		if longer == "" && len(typed) > 2 && strings.HasPrefix(name, typed) {
			longer = name
		}
	}
	return cmp.Or(best, longer)
}

// editDistance counts the bytes to add, drop or change to make b of a.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
