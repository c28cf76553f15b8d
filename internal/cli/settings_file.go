package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSettingsFile = 1 << 20

// readSettingsText reads UTF-8, or what a byte order mark announces.
func readSettingsText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSettingsFile+1))
	if len(text) > maxSettingsFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return text, err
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
			return nil, cmp.Or(f.slip(text), fmt.Errorf("%s: %w", f.path, err))
		}
		if err := f.collect(document.Content[0], settings); err != nil {
			return nil, cmp.Or(f.slip(text), err)
		}
	}
}

// slips are mistakes for which YAML's own errors blame something else, or no line.
var slips = []struct {
	line  *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`\x00`), "it has a zero byte, as UTF-16 does; save the file as UTF-8"},
	{regexp.MustCompile(`^ *\t`), "the line is indented with a tab, and YAML takes only spaces"},
	{regexp.MustCompile(`^[ \w:-]*\x{a0}`), "the line has a no-break space; type an ordinary one"},
	{regexp.MustCompile(`^([\w-]+):\S`), `a space is missing after "$1:"`},
	{regexp.MustCompile(`^([\w-]+) *=`), `want lines such as "$1: VALUE", with a colon in place of =`},
	{regexp.MustCompile(`^([\w-]+): +"[^"]*\\[^"]*"`), `a backslash between double quotes starts an escape; put the value of $1 in single ones`},
	{regexp.MustCompile(`^([\w-]+): +\[[\da-fA-F:]+\]:\d`), `YAML takes [ for a list; put the value of $1 in quotes`},
}

// slip finds the first of the slips in a file that could not be read.
func (f settingsFile) slip(text []byte) error {
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) {
			return fmt.Errorf("%s:%d: the line is not UTF-8; save the file as UTF-8", f.path, i+1)
		}
		for _, s := range slips {
			if at := s.line.FindSubmatchIndex(line); at != nil {
				return fmt.Errorf("%s:%d: %s", f.path, i+1, s.line.Expand(nil, []byte(s.cause), line, at))
			}
		}
	}
	return nil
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
