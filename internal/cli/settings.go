package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/knadh/koanf/providers/env/v2"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

const (
	envPrefix  = "LONGHAUL_"
	configFlag = "config"
)

// setting is a value from the environment or the file, as text. Its fields are
// exported because koanf copies values by reflection.
type setting struct {
	Text string
	// List takes the place of Text, if it is not nil.
	List []string
	// Source says where it was written, for errors.
	Source string
}

// addSettings lets each flag of a server command also be set by a LONGHAUL_*
// variable or in a YAML file. Flags win over variables, and those over the file.
func addSettings(cmd *cobra.Command) {
	cmd.Flags().String(configFlag, "", "read settings from this YAML `file`, whose keys are the names of these flags")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return loadSettings(cmd.Flags()) }
}

func loadSettings(flags *pflag.FlagSet) error {
	variables := koanf.New(".")
	if err := variables.Load(env.Provider("", env.Opt{Prefix: envPrefix, TransformFunc: fromVariable}), nil); err != nil {
		return err
	}
	if err := applySettings(flags, variables); err != nil {
		return err
	}

	path := flags.Lookup(configFlag).Value.String()
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	file := koanf.New(".")
	if err := file.Load(rawbytes.Provider(text), settingsFile{path}); err != nil {
		return err
	}
	if nested, ok := file.Raw()[configFlag].(setting); ok {
		return fmt.Errorf("%s: a settings file cannot name another", nested.Source)
	}
	return applySettings(flags, file)
}

// fromVariable reads LONGHAUL_DATA_DIR as data-dir. It passes over empty
// variables, and those that are meant for client commands.
func fromVariable(name, value string) (string, any) {
	if value == "" || slices.Contains(clientVariables, name) {
		return "", nil
	}
	return flagName(strings.TrimPrefix(name, envPrefix)), setting{Text: value, Source: name}
}

func flagName(s string) string { return strings.ToLower(strings.ReplaceAll(s, "_", "-")) }

// applySettings sets the flags that nothing has set yet.
func applySettings(flags *pflag.FlagSet, settings *koanf.Koanf) error {
	for _, key := range settings.Keys() {
		s := settings.Get(key).(setting)
		flag := flags.Lookup(key)
		switch {
		case flag == nil && flags.Lookup(flagName(key)) != nil:
			return fmt.Errorf("%s: unknown setting %q; did you mean %q?", s.Source, key, flagName(key))
		case flag == nil || key == "help":
			return fmt.Errorf("%s: unknown setting %q", s.Source, key)
		case !flag.Changed:
			if err := s.apply(flags, flag); err != nil {
				return fmt.Errorf("%s: %w", s.Source, err)
			}
		}
	}
	return nil
}

func (s setting) apply(flags *pflag.FlagSet, flag *pflag.Flag) error {
	if s.List == nil {
		return flags.Set(flag.Name, s.Text)
	}
	list, ok := flag.Value.(pflag.SliceValue)
	if !ok {
		return fmt.Errorf("%q needs one value, not a list", flag.Name)
	}
	flag.Changed = true
	return list.Replace(s.List)
}

// settingsFile parses YAML for koanf. It keeps each value as it was written, so
// that it means what it would as a flag: a cluster named 1.10 is not 1.1.
type settingsFile struct{ path string }

func (f settingsFile) Unmarshal(text []byte) (map[string]any, error) {
	settings := map[string]any{}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return settings, nil
		} else if err != nil {
			return nil, cmp.Or(f.missingSpace(text), fmt.Errorf("%s: %w", f.path, err))
		}
		if err := f.collect(document.Content[0], settings); err != nil {
			return nil, cmp.Or(f.missingSpace(text), err)
		}
	}
}

var keyWithoutSpace = regexp.MustCompile(`(?m)^\x{feff}?([\w-]+):\S`)

// missingSpace finds a "key:value", for which YAML's own errors blame something else.
func (f settingsFile) missingSpace(text []byte) error {
	at := keyWithoutSpace.FindSubmatchIndex(text)
	if at == nil {
		return nil
	}
	return fmt.Errorf(`%s:%d: a space is missing after "%s:"`, f.path, 1+bytes.Count(text[:at[0]], []byte("\n")), text[at[2]:at[3]])
}

func (f settingsFile) collect(root *yaml.Node, into map[string]any) error {
	if root.Tag == "!!null" {
		return nil
	}
	if root.Kind != yaml.MappingNode {
		return fmt.Errorf(`%s:%d: want lines such as "cluster: east"`, f.path, root.Line)
	}
	for i := 0; i < len(root.Content); i += 2 {
		key, value := root.Content[i], resolveAlias(root.Content[i+1])
		source := fmt.Sprintf("%s:%d", f.path, key.Line)
		if first, ok := into[key.Value].(setting); ok {
			return fmt.Errorf("%s: %q is already set at %s", source, key.Value, first.Source)
		}
		s := setting{Text: value.Value, Source: source}
		if value.Kind == yaml.SequenceNode {
			s.List = []string{}
			for _, item := range value.Content {
				if item = resolveAlias(item); !isValue(item) {
					return fmt.Errorf("%s: each item of %q needs one value", source, key.Value)
				}
				s.List = append(s.List, item.Value)
			}
		} else if !isValue(value) {
			return fmt.Errorf("%s: %q needs one value, written as for the flag", source, key.Value)
		}
		into[key.Value] = s
	}
	return nil
}

func resolveAlias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

func isValue(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag != "!!null" }

func (settingsFile) Marshal(map[string]any) ([]byte, error) { return nil, errors.ErrUnsupported }
