package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/knadh/koanf/providers/env/v2"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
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
	if path := flags.Lookup(configFlag).Value.String(); path != "" {
		if err := loadSettingsFile(flags, path); err != nil {
			return err
		}
	}
	return trimLists(flags)
}

// trimLists lets "admin, ops" mean what "admin,ops" does.
func trimLists(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if list, ok := flag.Value.(pflag.SliceValue); ok && flag.Changed {
			items := list.GetSlice()
			for i := range items {
				items[i] = strings.TrimSpace(items[i])
			}
			err = errors.Join(err, list.Replace(items))
		}
	})
	return err
}

func loadSettingsFile(flags *pflag.FlagSet, path string) error {
	text, err := readSettingsText(path)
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

// serviceLink matches the variables that Kubernetes gives every pod for a service
// whose name begins with longhaul.
var serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP)(_\w+)?)?)$`)

func isServiceLink(name string) bool {
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" && serviceLink.MatchString(name)
}

// checkVariables refuses a variable that no command knows. A misspelt LONGHAUL_URL
// would otherwise send a command to the wrong node.
func checkVariables(root *cobra.Command) error {
	node, _, err := root.Find([]string{"node"})
	if err != nil {
		return err
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, envPrefix) {
			continue
		}
		if key, _ := fromVariable(name, value); key != "" && node.Flags().Lookup(key) == nil {
			return usagef("unknown variable %s%s", name, didYouMean(likelyVariable(name, node.Flags())))
		}
	}
	return nil
}

func likelyVariable(name string, flags *pflag.FlagSet) string {
	var known []string
	for _, variable := range clientVariables {
		known = append(known, flagName(strings.TrimPrefix(variable, envPrefix)))
	}
	if like := nearest(strings.TrimPrefix(name, envPrefix), append(known, flagNames(flags)...)); like != "" {
		return variableName(like)
	}
	return ""
}

func variableName(flag string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fromVariable reads LONGHAUL_DATA_DIR as data-dir. It passes over empty
// variables, and those that are meant for client commands.
func fromVariable(name, value string) (string, any) {
	if strings.TrimSpace(value) == "" || slices.Contains(clientVariables, name) || isServiceLink(name) {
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
		case flag == nil && s.Source == variableName(key):
			return fmt.Errorf("%s: unknown setting %q%s", s.Source, key, didYouMean(likelyVariable(s.Source, flags)))
		case flag == nil || key == "help":
			return fmt.Errorf("%s: unknown setting %q%s", s.Source, key, didYouMean(nearest(key, flagNames(flags))))
		case !flag.Changed:
			if err := s.apply(flags, flag); err != nil {
				return fmt.Errorf("%s: %w", s.Source, err)
			}
		}
	}
	return nil
}

func (s setting) apply(flags *pflag.FlagSet, flag *pflag.Flag) error {
	for _, text := range append([]string{s.Text}, s.List...) {
		if strings.IndexAny(strings.TrimSpace(text), "“”„‘’") == 0 {
			return fmt.Errorf("the value of %q is in curly quotes; use straight ones, or none", flag.Name)
		}
	}
	if s.List == nil {
		text, err := asTyped(flag, s.Text)
		if err != nil {
			return err
		}
		return flags.Set(flag.Name, text)
	}
	list, ok := flag.Value.(pflag.SliceValue)
	if !ok {
		return fmt.Errorf("%q needs one value, not a list", flag.Name)
	}
	flag.Changed = true
	return list.Replace(s.List)
}

// asTyped returns what a value would be on a command line, where a shell takes the
// space around it away and expands ~. It also knows YAML's words for true and false.
func asTyped(flag *pflag.Flag, text string) (string, error) {
	text = strings.TrimSpace(text)
	if strings.ContainsAny(text, "\r\n") {
		return "", fmt.Errorf("the value of %q has several lines", flag.Name)
	}
	if flag.Value.Type() == "bool" {
		return cmp.Or(map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}[strings.ToLower(text)], text), nil
	}
	if rest, ok := strings.CutPrefix(text, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return text, nil
}
