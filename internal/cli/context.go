package cli

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	contextVersion = 1
	contextSuffix  = ".json"
	// currentFile, beside the contexts, holds the name of the one in use.
	currentFile = "current"
)

// savedContext is the file of one context.
type savedContext struct {
	Version int `json:"version"`
	target
}

func newContextCommand() *cobra.Command {
	return group("context", "Save a node's address and credentials under a name",
		newContextCreateCommand(), newContextUseCommand(), newContextListCommand(), newContextDescribeCommand(), newContextDeleteCommand())
}

func contextDirectory() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "longhaul", "contexts"), err
}

func contextPath(name string) (string, error) {
	if err := names.Check("context", name); err != nil {
		return "", usageError{err}
	}
	dir, err := contextDirectory()
	return filepath.Join(dir, name+contextSuffix), err
}

func noContext(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no context %s; see 'longhaul context list'", name)
	}
	return err
}

func loadContext(name string) (target, error) {
	path, err := contextPath(name)
	if err != nil {
		return target{}, err
	}
	text, err := auth.ReadText(path)
	if err != nil {
		return target{}, noContext(name, err)
	}
	saved, err := parseContext(text)
	if err != nil {
		return target{}, fmt.Errorf("%s: %w\nCorrect it, or run 'longhaul context delete %s' and create it again", path, err, name)
	}
	return saved, nil
}

func parseContext(text string) (target, error) {
	var saved savedContext
	err := jsonv2.Unmarshal([]byte(text), &saved, jsonv2.RejectUnknownMembers(true), jsonv2.MatchCaseInsensitiveNames(true))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return target{}, fmt.Errorf("line %d is not valid JSON: %w", 1+strings.Count(text[:syntax.ByteOffset], "\n"), syntax.Err)
	}
	switch meaning, ok := errors.AsType[*jsonv2.SemanticError](err); {
	case ok && errors.Is(err, jsonv2.ErrUnknownName):
		err = fmt.Errorf("unknown field %q", meaning.JSONPointer.LastToken())
	case ok && meaning.JSONPointer != "":
		err = fmt.Errorf("field %q has the wrong type", meaning.JSONPointer.LastToken())
	case err != nil || saved.Version != contextVersion:
		err = fmt.Errorf("it is not a context of version %d", contextVersion)
	case saved.URL == "":
		err = errors.New(`field "url" is missing`)
	}
	return saved.target, err
}

// currentContext names the context that 'context use' chose, or is empty.
func currentContext() (string, error) {
	dir, err := contextDirectory()
	if err != nil {
		return "", nil // Without a home there are no contexts.
	}
	name, err := auth.ReadText(filepath.Join(dir, currentFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil // A service's home is often one that it cannot read.
	}
	return name, err
}

// useContext makes a context the current one, or none if the name is empty.
func useContext(name string) error {
	dir, err := contextDirectory()
	if err != nil {
		return err
	} else if name == "" {
		return os.RemoveAll(filepath.Join(dir, currentFile))
	}
	// By renaming, so that a command that starts meanwhile does not find it empty.
	next := filepath.Join(dir, currentFile+"."+rand.Text())
	if err := createFile(next, []byte(name+"\n"), 0o600); err != nil {
		return err
	}
	return os.Rename(next, filepath.Join(dir, currentFile))
}

func contextNames() ([]string, error) {
	dir, err := contextDirectory()
	if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var list []string
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), contextSuffix); ok {
			list = append(list, name)
		}
	}
	return list, nil
}

// anchor makes the target's files independent of the working directory.
func (t *target) anchor() (err error) {
	for _, path := range []*string{&t.CA, &t.Cert, &t.Key} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	for _, value := range []*string{&t.Token, &t.Basic} {
		if path, ok := strings.CutPrefix(*value, filePrefix); ok && err == nil {
			path, err = filepath.Abs(strings.TrimPrefix(path, "//"))
			*value = filePrefix + path
		}
	}
	return err
}

func newContextCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Save a context, in a file that only you can read",
		Example: "  longhaul context create east --url https://east.example.com:8443 --token file:admin.jwt\n  longhaul status --context east",
		Args:    positional("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			t := targetFromFlags(cmd.Flags()).over(targetFromVariables()).over(target{URL: defaultURL})
			if _, err := t.client(); err != nil {
				return err
			}
			path, err := contextPath(args[0])
			if err := errors.Join(err, t.anchor()); err != nil {
				return err
			}
			content, err := json.Marshal(savedContext{contextVersion, t})
			if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
				return err
			}
			if err := createFile(path, content, 0o600); err != nil {
				return err
			}
			return reportChange(cmd, "Context", args[0], "created")
		},
	}
	addTargetFlags(cmd.Flags())
	addJSONFlag(cmd)
	return cmd
}

func newContextUseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "use [CONTEXT]",
		Short:   "Choose the context for commands that name no node",
		Long:    "Choose the context for commands that name no node, by a flag or by a variable.",
		Example: "  longhaul context use east\n  longhaul context use --none",
		Args:    positional("[CONTEXT]"),
	}
	unset := cmd.Flags().Bool("none", false, "use no context, but "+defaultURL)
	addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if *unset == (len(args) > 0) {
			return usagef("give either CONTEXT or --none")
		}
		name, t := "", target{URL: defaultURL}
		if !*unset {
			name = args[0]
			if t, err = loadContext(name); err != nil {
				return err
			}
		}
		if err := useContext(name); err != nil {
			return err
		}
		for _, winner := range []string{contextVariable, urlVariable} {
			if variable(winner) != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "Note: %s is set, and wins over this choice.\n", winner)
			}
		}
		return report(cmd, map[string]string{"current": name}, func(w io.Writer) {
			fmt.Fprintf(w, "Commands now go to %s.\n", printable(t.URL))
		})
	}
	return cmd
}

func newContextListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the saved contexts",
		Example: "  longhaul context list",
		Args:    positional(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := contextNames()
			if err != nil {
				return err
			}
			return reportNames(cmd, list)
		},
	}
	addJSONFlag(cmd)
	return cmd
}

// login says how a target logs in, without giving a secret away.
func (t target) login() string {
	for _, way := range [][2]string{{"token", t.Token}, {"password", t.Basic}} {
		if path, ok := strings.CutPrefix(way[1], filePrefix); ok {
			return way[0] + " in " + path
		} else if way[1] != "" {
			return "saved " + way[0]
		}
	}
	if t.Cert != "" {
		return "certificate in " + t.Cert
	}
	return "none"
}

func newContextDescribeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "describe [CONTEXT]",
		Short:   "Show a context, by default the current one, without its secrets",
		Example: "  longhaul context describe east",
		Args:    positional("[CONTEXT]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			current, err := currentContext()
			if err != nil {
				return err
			}
			current = cmp.Or(variable(contextVariable), current)
			name := append(args, current)[0]
			if name == "" {
				return errors.New("no context is in use; name one, or choose it with 'longhaul context use'")
			}
			saved, err := loadContext(name)
			if err != nil {
				return err
			}
			value := map[string]any{"name": name, "current": name == current, "url": saved.URL, "login": saved.login(), "tls_ca": saved.CA}
			return report(cmd, value, func(w io.Writer) {
				if name == current {
					name += " (current)"
				}
				t := newTable(w)
				t.row("Context", name)
				t.row("URL", saved.URL)
				t.row("Login", saved.login())
				t.row("Authorities", cmp.Or(saved.CA, "the system's"))
				t.end()
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func newContextDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete CONTEXT",
		Short:   "Forget a context",
		Example: "  longhaul context delete east",
		Args:    positional("CONTEXT"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := contextPath(args[0])
			if err != nil {
				return err
			}
			current, err := currentContext()
			if current == args[0] {
				err = useContext("")
			}
			if err != nil {
				return err
			}
			if err := os.Remove(path); err != nil {
				return noContext(args[0], err)
			}
			return reportChange(cmd, "Context", args[0], "deleted")
		},
	}
	addJSONFlag(cmd)
	return cmd
}
