package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// The errors of this package wrap one of these.
var (
	// ErrInvalid is a value that cannot be followed.
	ErrInvalid = errors.New("invalid policy")
	// ErrSyntax is JSON of the wrong shape.
	ErrSyntax = errors.New("wrong JSON")
)

// reason is an ErrInvalid in its own words alone.
type reason string

func (r reason) Error() string { return string(r) }
func (reason) Unwrap() error   { return ErrInvalid }

func invalid(format string, args ...any) error { return reason(fmt.Sprintf(format, args...)) }

// Level is where a policy is set.
type Level int

// The levels below the cluster's defaults.
const (
	OnNamespace Level = iota
	OnTopic
)

// Field is one member of Settings, with what Pulsar's admin API calls it.
type Field struct {
	// Name is its key in the JSON of Settings.
	Name string
	// Paths end its URL at each Level; "" where it cannot be set.
	Paths [2]string
	// Variant tells apart the fields that share a path.
	Variant string
	// Listed is its key among all of a namespace's policies, where a PerCluster
	// value is wrapped in a map from the cluster's name.
	Listed     string
	PerCluster bool
	// Blank is the JSON that stands for "unset" in a namespace, if null does not.
	Blank string

	member
}

// member hides a field's type.
type member interface {
	// Get returns the value, or nil if it is unset.
	Get(*Settings) any
	// Applied returns the value in the last layer that sets it, or else what
	// Longhaul does by itself, which may be nil.
	Applied(layers ...*Settings) any
	// Set decodes and checks a value. null unsets it.
	Set(s *Settings, text []byte) error

	check(*Settings) error
	copy(to, from *Settings)
	apply(*Effective, *Settings)
}

// value is a member of type T.
type value[T any] struct {
	at func(*Settings) **T
	// builtin says the same as Builtin does.
	builtin *T
	// valid, if there is one, may also complete the value.
	valid func(*T) error
	use   func(*Effective, T)
}

func (v value[T]) Get(s *Settings) any {
	if set := *v.at(s); set != nil {
		return *set
	}
	return nil
}

func (v value[T]) Applied(layers ...*Settings) any {
	for _, layer := range slices.Backward(layers) {
		if set := v.Get(layer); set != nil {
			return set
		}
	}
	if v.builtin == nil {
		return nil
	}
	return *v.builtin
}

func (v value[T]) Set(s *Settings, text []byte) error {
	var given *T
	err := json.Unmarshal(text, &given)
	// Pulsar takes a number or a boolean in quotes, and some clients send them so.
	if err != nil && json.Unmarshal(bytes.Trim(bytes.TrimSpace(text), `"`), &given) != nil {
		return fmt.Errorf("%w: %.300s", ErrSyntax, err.Error())
	}
	*v.at(s) = given
	return v.check(s)
}

func (v value[T]) copy(to, from *Settings) { *v.at(to) = cmp.Or(*v.at(from), *v.at(to)) }

func (v value[T]) check(s *Settings) error {
	if set := *v.at(s); set != nil && v.valid != nil {
		return v.valid(set)
	}
	return nil
}

func (v value[T]) apply(e *Effective, s *Settings) {
	if set := *v.at(s); set != nil {
		v.use(e, *set)
	}
}

// Check refuses settings that cannot be followed at a level.
func (s *Settings) Check(level Level) error {
	for _, f := range Fields {
		if f.Paths[level] == "" && f.Get(s) != nil {
			return invalid("%s cannot be set on a %s", f.Name, [...]string{"namespace", "topic"}[level])
		}
		if err := f.check(s); err != nil {
			return err
		}
	}
	return s.checkPlacement()
}

// Merge lays each of the settings over those before it.
func Merge(layers ...*Settings) (merged Settings) {
	for _, layer := range layers {
		for _, f := range Fields {
			f.copy(&merged, layer)
		}
	}
	return merged
}

// FieldNamed finds a row of Fields.
func FieldNamed(name string) (Field, bool) {
	if i := slices.IndexFunc(Fields, func(f Field) bool { return f.Name == name }); i >= 0 {
		return Fields[i], true
	}
	return Field{}, false
}

// With returns what applies once checked settings are laid over e. That is e
// itself if they set nothing.
func (e *Effective) With(s *Settings) *Effective {
	if *s == (Settings{}) {
		return e
	}
	next := *e
	for _, f := range Fields {
		f.apply(&next, s)
	}
	return &next
}
