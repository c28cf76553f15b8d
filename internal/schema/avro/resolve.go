package avro

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// maxSteps bounds the work of one CanRead. Ordinary schemas take a step or two
// for each field.
const maxSteps = 1 << 20

// promotions lists the other types that can read each one.
var promotions = map[string][]string{
	"int":    {"long", "float", "double"},
	"long":   {"float", "double"},
	"float":  {"double"},
	"string": {"bytes"},
	"bytes":  {"string"},
}

type pair struct{ reader, writer *Schema }

type resolver struct {
	seen    map[pair]bool
	records []pair // whose fields are still to be compared
	steps   int
}

// CanRead says why reader cannot read all that writer can write, if it cannot.
// As in Java, records need not have the same name, and an enum may lack symbols.
func CanRead(reader, writer *Schema) error {
	r := resolver{seen: map[pair]bool{}}
	err := r.resolve(reader, writer)
	for ; err == nil && len(r.records) > 0; r.records = r.records[1:] {
		err = r.compareFields(r.records[0])
	}
	return err
}

func (r *resolver) spend(steps int) error {
	if r.steps += steps; r.steps > maxSteps {
		return errors.New("the two are too intricate to compare")
	}
	return nil
}

func (r *resolver) resolve(reader, writer *Schema) error {
	if err := r.spend(1); err != nil {
		return err
	}
	switch {
	case writer.IsUnion():
		for _, branch := range writer.branches {
			if err := r.resolve(reader, branch); err != nil {
				return err
			}
		}
	case reader.IsUnion():
		branch := r.branchFor(reader, writer)
		if branch == nil {
			return errors.Join(fmt.Errorf("the union has no branch for %.100s", writer.label()), r.spend(0))
		}
		return r.resolve(branch, writer)
	case reader.kind != writer.kind:
		if !slices.Contains(promotions[writer.kind], reader.kind) {
			return fmt.Errorf("%.100s cannot be read as %.100s", writer.label(), reader.label())
		}
	case reader.items != nil:
		return r.resolve(reader.items, writer.items)
	case reader.kind == "record":
		if p := (pair{reader, writer}); !r.seen[p] {
			r.seen[p], r.records = true, append(r.records, p)
		}
	case reader.shortName() != writer.shortName() && !reader.answersTo(writer):
		return fmt.Errorf("%.100s cannot be read as %.100s", writer.name, reader.name)
	case reader.size != writer.size:
		return fmt.Errorf("%.100s has %d bytes, not %d", writer.name, writer.size, reader.size)
	}
	return nil
}

func (r *resolver) compareFields(p pair) error {
	if err := r.spend(len(p.reader.fields)); err != nil {
		return err
	}
	for _, f := range p.reader.fields {
		if written := p.source(f); written != nil {
			if err := r.resolve(f.schema, written); err != nil {
				return fmt.Errorf("field %.100q of %.100s: %w", f.name, p.reader.name, err)
			}
		} else if !f.hasDefault() {
			return fmt.Errorf("field %.100q of %.100s is not written and has no default of its type", f.name, p.reader.name)
		}
	}
	return nil
}

func (s *Schema) answersTo(writer *Schema) bool {
	return s.name == writer.name || slices.Contains(s.aliases, writer.name)
}

// source returns the type that was written for a field of the reader, or nil.
func (p pair) source(f field) *Schema {
	if i, ok := p.writer.index[f.name]; ok {
		return p.writer.fields[i].schema
	}
	for _, alias := range f.aliases {
		if i, ok := p.writer.index[alias]; ok && p.reader.answersTo(p.writer) {
			return p.writer.fields[i].schema
		}
	}
	return nil
}

// hasDefault reports whether the field has a default that could be of its type.
func (f field) hasDefault() bool {
	value, ok := f.extras["default"]
	kinds := []string{"null"}
	switch value.(type) {
	case bool:
		kinds = []string{"boolean"}
	case json.Number:
		kinds = []string{"int", "long", "float", "double"}
	case string:
		kinds = []string{"string", "bytes", "fixed", "enum", "float", "double"}
	case []any:
		kinds = []string{"array"}
	case map[string]any:
		kinds = []string{"map", "record"}
	}
	return ok && (f.schema.IsUnion() || slices.Contains(kinds, f.schema.kind))
}

// branchFor picks the branch of a union that reads writer: the one of its name
// or type, else a record of its shape, else a type that it is promoted to.
func (r *resolver) branchFor(union, writer *Schema) (found *Schema) {
	if i, ok := union.index[writer.label()]; ok && union.branches[i].kind == writer.kind {
		return union.branches[i]
	}
	for _, branch := range union.branches {
		switch {
		case r.spend(1+len(branch.fields)) != nil:
			return nil
		case slices.Contains(promotions[writer.kind], branch.kind), branch.kind == writer.kind && branch.answersTo(writer):
			return branch
		case branch.kind != "record" || writer.kind != "record":
		case (found == nil || branch.shortName() == writer.shortName()) && (pair{branch, writer}).fits():
			found = branch
		}
	}
	return found
}

// fits compares the fields of two records without looking inside them.
func (p pair) fits() bool {
	return !slices.ContainsFunc(p.reader.fields, func(f field) bool {
		written := p.source(f)
		if written == nil {
			return !f.hasDefault()
		}
		from, to := written.kind, f.schema.kind
		return from != to && from != "union" && to != "union" && !slices.Contains(promotions[from], to)
	})
}
