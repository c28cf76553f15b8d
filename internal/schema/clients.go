package schema

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Stamp returns a version number as messages carry it.
func Stamp(number int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(number)) }

// AdmitProducer checks the schema of a producer on a topic that exists, adds it if
// it is new, and returns the stamp for its messages. A producer with no schema
// passes nil, and gets an empty stamp.
func (r *Registry) AdmitProducer(ctx context.Context, name names.Topic, s *Schema) ([]byte, error) {
	if s != nil && s.Type != None {
		number, err := r.add(ctx, name, *s, fromClient)
		return Stamp(number), err
	}
	policy := r.catalog.Track(name).Get()
	if s == nil && !policy.SchemaValidation {
		return []byte{}, nil
	}
	var typed bool
	if err := r.with(ctx, name, func(l list) error {
		typed = len(l.typed()) > 0
		return nil
	}); err != nil {
		return nil, err
	} else if typed && policy.SchemaValidation {
		return nil, fmt.Errorf("%w: %s has a schema and enforces validation, so its producers need one", ErrIncompatible, name)
	} else if typed || s == nil || !policy.SchemaAutoUpdate {
		return []byte{}, nil
	}
	// The Go client names raw bytes as a schema, and cannot decode them unless that has a version.
	number, err := r.add(ctx, name, *s, fromClient)
	if errors.Is(err, ErrIncompatible) { // Another producer has just given the topic a type.
		return r.AdmitProducer(ctx, name, nil)
	}
	return Stamp(number), err
}

// AdmitConsumer checks the schema of a consumer, which may be nil. A topic with no
// schema takes the consumer's, unless holdsMessages says that it is too late.
func (r *Registry) AdmitConsumer(ctx context.Context, name names.Topic, s *Schema, holdsMessages func() (bool, error)) error {
	if s == nil || s.Type == None || s.Type == AutoConsume {
		return nil
	}
	p, err := parse(*s)
	if err != nil {
		return err
	}
	var asked, late bool
	return r.with(ctx, name, func(l list) (err error) {
		rule := strategy(r.Strategy(l.topic))
		switch {
		case len(l.typed()) > 0:
			return r.check(ctx, l, p, rule.forConsumers())
		case !asked:
			if late, err = holdsMessages(); err != nil {
				return err
			}
			asked = true
			return meta.ErrConflict // A producer may have brought both a schema and messages since the list was read.
		case late && rule != alwaysCompatible:
			return fmt.Errorf("%w: %s holds messages and has no schema, so a consumer cannot give it one", ErrIncompatible, name)
		case late || l.shadow != "":
			return nil
		}
		return r.append(ctx, l, p, fromClient)
	})
}
