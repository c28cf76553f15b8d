// Package avro reads Avro schemas, decides whether one can read what another
// wrote, and turns Avro's JSON encoding into its binary one.
//
// It gives the verdicts of Avro's Java library as Pulsar configures it, because
// those are what applications have come to depend on. They are laxer than the
// specification and than Go's libraries: names may hold "$" and any letter,
// a default is checked only when it is needed, and CanRead lists more.
//
// Time is linear in the text, except in CanRead, which gives up at a fixed
// amount of work. Schemas are immutable, and share no state.
package avro

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// MaxDepth is how deeply the JSON of a schema or of a value may nest.
const MaxDepth = 256

var primitives = []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string"}

// Schema is a parsed type. Named types may form cycles.
type Schema struct {
	kind     string
	name     string // the full name of a record, enum or fixed
	aliases  []string
	fields   []field
	symbols  []string
	index    map[string]int // of the fields, the symbols, or the branches by label
	branches []*Schema
	items    *Schema // of an array or a map
	size     int64
	extras   map[string]any // attributes such as logicalType
}

type field struct {
	name    string
	schema  *Schema
	aliases []string
	extras  map[string]any // with the default and the order
}

// IsUnion reports whether the schema is a union.
func (s *Schema) IsUnion() bool { return s.kind == "union" }

// label is what tells the branches of a union apart.
func (s *Schema) label() string {
	if s.name != "" {
		return s.name
	}
	return s.kind
}

func (s *Schema) shortName() string { return s.name[strings.LastIndexByte(s.name, '.')+1:] }

// Parse reads a schema. Comments in the JSON are allowed.
func Parse(text []byte) (*Schema, error) {
	tree, err := decode(text)
	if err != nil {
		return nil, err
	}
	p := parser{named: map[string]*Schema{}, awaited: map[string]*Schema{}}
	s, err := p.parse(tree, "")
	if err == nil && len(p.awaited) > 0 {
		return nil, fmt.Errorf("type %.100q is not defined", slices.Min(slices.Collect(maps.Keys(p.awaited))))
	}
	return s, err
}

func decode(text []byte) (tree any, err error) {
	if text, err = Uncomment(text); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	if _, err := decoder.Token(); err != io.EOF {
		return nil, errors.New("not JSON: text follows the value")
	}
	return tree, nil
}

// Uncomment returns JSON without its comments, unless it nests too deeply.
func Uncomment(text []byte) ([]byte, error) {
	plain, depth := make([]byte, 0, len(text)), 0
	for len(text) > 0 {
		n := 1
		switch c := text[0]; {
		case c == '"':
			for ; n < len(text) && text[n] != '"'; n++ {
				if text[n] == '\\' {
					n++
				}
			}
			n = min(n+1, len(text))
		case c == '{' || c == '[':
			if depth++; depth > MaxDepth {
				return nil, fmt.Errorf("the JSON nests more than %d deep", MaxDepth)
			}
		case c == '}' || c == ']':
			depth--
		case bytes.HasPrefix(text, []byte("//")):
			_, text, _ = bytes.Cut(text, []byte("\n"))
			plain = append(plain, ' ')
			continue
		case bytes.HasPrefix(text, []byte("/*")):
			_, text, _ = bytes.Cut(text[2:], []byte("*/"))
			plain = append(plain, ' ')
			continue
		}
		plain, text = append(plain, text[:n]...), text[n:]
	}
	return plain, nil
}

const (
	// maxName bounds a full name. Every type in a namespace repeats it.
	maxName = 1024
	// maxAliases is how many of a type's or a field's aliases count.
	maxAliases = 64
)

type parser struct {
	// awaited are types that have been used ahead of their definition.
	named, awaited map[string]*Schema
}

func (p *parser) parse(tree any, namespace string) (*Schema, error) {
	switch tree := tree.(type) {
	case string:
		return p.reference(tree, namespace), nil
	case []any:
		return p.union(tree, namespace)
	case map[string]any:
		return p.object(tree, namespace)
	}
	return nil, fmt.Errorf("%v is not a type", tree)
}

func qualify(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (p *parser) reference(name, namespace string) *Schema {
	if slices.Contains(primitives, name) {
		return &Schema{kind: name, extras: map[string]any{}}
	}
	full := qualify(name, namespace)
	for _, s := range []*Schema{p.named[full], p.named[name], p.awaited[full]} {
		if s != nil {
			return s
		}
	}
	p.awaited[full] = &Schema{name: full}
	return p.awaited[full]
}

func (p *parser) union(list []any, namespace string) (*Schema, error) {
	s := &Schema{kind: "union", index: map[string]int{}}
	for _, tree := range list {
		branch, err := p.parse(tree, namespace)
		if err != nil {
			return nil, err
		} else if branch.IsUnion() {
			return nil, errors.New("a union holds another union")
		} else if err := s.enter("union branch", branch.label()); err != nil {
			return nil, err
		}
		s.branches = append(s.branches, branch)
	}
	return s, nil
}

func (s *Schema) enter(what, name string) error {
	if _, taken := s.index[name]; taken {
		return fmt.Errorf("%s %.100q appears twice", what, name)
	}
	s.index[name] = len(s.index)
	return nil
}

// take removes an attribute, so that only the extras remain.
func take[T any](object map[string]any, key string) (T, bool) {
	value, ok := object[key].(T)
	delete(object, key)
	return value, ok
}

func takeAliases(object map[string]any, namespace string) (aliases []string) {
	list, _ := take[[]any](object, "aliases")
	for _, tree := range list[:min(len(list), maxAliases)] {
		if alias, ok := tree.(string); ok {
			aliases = append(aliases, qualify(alias, namespace))
		}
	}
	return aliases
}

func (p *parser) object(object map[string]any, namespace string) (s *Schema, err error) {
	kind, ok := take[string](object, "type")
	if !ok {
		return nil, errors.New(`an object needs a "type" that is a string`)
	}
	delete(object, "doc")
	switch kind {
	case "record", "error", "enum", "fixed":
		return p.define(kind, object, namespace)
	case "array", "map":
		key := "items"
		if kind == "map" {
			key = "values"
		}
		items, ok := take[any](object, key)
		if !ok {
			return nil, fmt.Errorf("type %s needs %q", kind, key)
		}
		s = &Schema{kind: kind, extras: object}
		s.items, err = p.parse(items, namespace)
		return s, err
	}
	if s = p.reference(kind, namespace); s.name == "" {
		delete(object, "name")
		delete(object, "namespace")
		s.extras = object
	}
	return s, nil
}

func checkName(what, name string) error {
	for i, r := range name {
		if !unicode.IsLetter(r) && r != '_' && r != '$' && (i == 0 || !unicode.IsDigit(r)) {
			return fmt.Errorf("%s %.100q may not hold %q there", what, name, r)
		}
	}
	if name == "" {
		return fmt.Errorf("a %s is missing", what)
	}
	return nil
}

func (p *parser) define(kind string, object map[string]any, namespace string) (*Schema, error) {
	name, _ := take[string](object, "name")
	if own, ok := take[string](object, "namespace"); ok {
		namespace = own
	}
	if name = qualify(name, namespace); len(name) > maxName {
		return nil, fmt.Errorf("type name %.100q is longer than %d bytes", name, maxName)
	}
	for part := range strings.SplitSeq(name, ".") {
		if err := checkName("type name", part); err != nil {
			return nil, err
		}
	}
	namespace = name[:max(strings.LastIndexByte(name, '.'), 0)]
	s, earlier := cmp.Or(p.awaited[name], &Schema{name: name}), p.named[name]
	delete(p.awaited, name)
	p.named[name], s.kind, s.extras, s.index = cmp.Or(earlier, s), kind, object, map[string]int{}
	s.aliases = takeAliases(object, namespace)
	var err error
	switch kind {
	case "enum":
		err = s.readSymbols()
	case "fixed":
		size, _ := take[json.Number](object, "size")
		if s.size, err = size.Int64(); err != nil || s.size < 0 {
			return nil, fmt.Errorf(`fixed %.100s needs a "size"`, name)
		}
	default:
		s.kind = "record"
		err = p.readFields(s, namespace)
	}
	if err == nil && (slices.Contains(primitives, name) || earlier != nil && !s.repeats(earlier)) {
		return nil, fmt.Errorf("type %.100q is defined twice", name)
	}
	return p.named[name], err
}

// repeats reports whether a second definition of a name may stand for the first.
func (s *Schema) repeats(first *Schema) bool {
	return s.kind == first.kind && s.size == first.size && slices.Equal(s.symbols, first.symbols) &&
		slices.EqualFunc(s.fields, first.fields, func(a, b field) bool { return a.name == b.name && a.schema.label() == b.schema.label() })
}

func (s *Schema) readSymbols() error {
	list, ok := take[[]any](s.extras, "symbols")
	if !ok {
		return fmt.Errorf(`enum %.100s needs "symbols"`, s.name)
	}
	for _, tree := range list {
		symbol, _ := tree.(string)
		if err := errors.Join(checkName("symbol", symbol), s.enter("symbol", symbol)); err != nil {
			return err
		}
		s.symbols = append(s.symbols, symbol)
	}
	return nil
}

func (p *parser) readFields(s *Schema, namespace string) (err error) {
	list, ok := take[[]any](s.extras, "fields")
	if !ok {
		return fmt.Errorf(`record %.100s needs "fields"`, s.name)
	}
	for _, tree := range list {
		var f field
		f.extras, _ = tree.(map[string]any)
		f.name, _ = take[string](f.extras, "name")
		if err := errors.Join(checkName("field name", f.name), s.enter("field", f.name)); err != nil {
			return err
		}
		kind, ok := take[any](f.extras, "type")
		if !ok {
			return fmt.Errorf(`field %.100q needs a "type"`, f.name)
		} else if f.schema, err = p.parse(kind, namespace); err != nil {
			return err
		}
		f.aliases = takeAliases(f.extras, "")
		delete(f.extras, "doc")
		if f.extras["order"] == "ascending" {
			delete(f.extras, "order")
		}
		s.fields = append(s.fields, f)
	}
	return nil
}

// Fingerprint is the same for schemas that differ only in layout, in the spelling
// of names, in docs or in aliases.
func (s *Schema) Fingerprint() []byte {
	hash := sha256.New()
	seen := map[*Schema]int{}
	// Neither writing to a hash nor encoding what was decoded can fail.
	encoder := json.NewEncoder(hash)
	for queue := []*Schema{s}; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if number, ok := seen[s]; ok {
			_ = encoder.Encode(number)
			continue
		}
		seen[s] = len(seen)
		_ = encoder.Encode([]any{s.kind, s.name, s.symbols, s.size, len(s.branches), len(s.fields), s.extras})
		for _, f := range s.fields {
			_ = encoder.Encode([]any{f.name, f.extras})
			queue = append(queue, f.schema)
		}
		if queue = append(queue, s.branches...); s.items != nil {
			queue = append(queue, s.items)
		}
	}
	return hash.Sum(nil)
}
