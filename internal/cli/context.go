package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	contextVersion = 1
	contextSuffix  = ".json"
)

// savedContext is the file of one context.
type savedContext struct {
	Version int `json:"version"`
	target
}

func newContextCommand() *cobra.Command {
	return group("context", "Save a node's address and credentials under a name, for --context",
		newContextCreateCommand(), newContextListCommand(), newContextDeleteCommand())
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
	content, err := os.ReadFile(path)
	if err != nil {
		return target{}, noContext(name, err)
	}
	var saved savedContext
	if err := json.Unmarshal(content, &saved); err != nil || saved.Version != contextVersion {
		return target{}, fmt.Errorf("%s is not a context of version %d; delete it and create it again", path, contextVersion)
	}
	return saved.target, nil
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
	var flags target
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Save a context, in a file that only you can read",
		Example: "  longhaul context create east --url https://east.example.com:8443 --token file:admin.jwt\n  longhaul status --context east",
		Args:    positional("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			t := flags.over(targetFromVariables())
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
	flags.addFlags(cmd.Flags())
	addJSONFlag(cmd)
	return cmd
}

func newContextListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the saved contexts",
		Example: "  longhaul context list",
		Args:    positional(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := contextDirectory()
			if err != nil {
				return err
			}
			files, err := os.ReadDir(dir)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			var list []string
			for _, file := range files {
				if name, ok := strings.CutSuffix(file.Name(), contextSuffix); ok {
					list = append(list, name)
				}
			}
			return reportNames(cmd, list)
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func newContextDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete NAME",
		Short:   "Forget a context",
		Example: "  longhaul context delete east",
		Args:    positional("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := contextPath(args[0])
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
