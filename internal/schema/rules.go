package schema

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/schema/avro"
)

// strategy is a compatibility strategy, by Pulsar's name.
type strategy string

const (
	alwaysCompatible   strategy = "ALWAYS_COMPATIBLE"
	alwaysIncompatible strategy = "ALWAYS_INCOMPATIBLE"
	backward           strategy = "BACKWARD"
	forward            strategy = "FORWARD"
	full               strategy = "FULL"
	transitive                  = "_TRANSITIVE"
)

// direction is the strategy without its reach.
func (s strategy) direction() strategy { return strategy(strings.TrimSuffix(string(s), transitive)) }

// scope returns the versions that a new schema is compared with.
func (s strategy) scope(versions []stub) []stub {
	switch {
	case s == alwaysCompatible:
		return nil
	case s != s.direction() || len(versions) == 0:
		return versions
	}
	return versions[len(versions)-1:]
}

// forConsumers is what a consumer's schema must satisfy. Under most strategies it
// need only read the latest version.
func (s strategy) forConsumers() strategy {
	if s == full || s.direction() == forward {
		return backward
	}
	return s
}

// check says why next may not follow old, if it may not.
func (s strategy) check(old, next *parsed) error {
	switch {
	case bytes.Equal(old.fingerprint, next.fingerprint):
	case old.Type != next.Type:
		return fmt.Errorf("the type is %s, and cannot become %s", old.Type, next.Type)
	case s == alwaysIncompatible:
		return errors.New("no change is allowed")
	case old.rootMessage != next.rootMessage:
		return fmt.Errorf("the message is %.200s, and cannot become %.200s", old.rootMessage, next.rootMessage)
	case next.Type == KeyValue:
		for i, name := range halfNames {
			if err := s.check(old.halves[i], next.halves[i]); err != nil {
				return fmt.Errorf("in the %s, %w", name, err)
			}
		}
	case next.Type == Avro || next.Type == JSON: // Pulsar has no rules for Protobuf.
		return s.checkAvro(old.avro, next.avro)
	}
	return nil
}

func (s strategy) checkAvro(old, next *avro.Schema) error {
	if s.direction() != forward {
		if err := avro.CanRead(next, old); err != nil {
			return fmt.Errorf("the new schema cannot read the old: %w", err)
		}
	}
	if s.direction() != backward {
		if err := avro.CanRead(old, next); err != nil {
			return fmt.Errorf("the old schema cannot read the new: %w", err)
		}
	}
	return nil
}
