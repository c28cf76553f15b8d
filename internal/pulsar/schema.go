package pulsar

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/shadow"
)

var schemaCodes = []errorCode{
	{schema.ErrNotFound, pb.Code_TopicNotFound},
	{schema.ErrIncompatible, pb.Code_IncompatibleSchema},
	{schema.ErrInvalid, pb.Code_IncompatibleSchema},
	{schema.ErrFull, pb.Code_IncompatibleSchema},
}

func schemaOf(s *pb.Schema) *schema.Schema {
	if s == nil {
		return nil
	}
	return &schema.Schema{Type: schema.TypeOf(int32(s.GetType())), Data: s.Definition, Properties: propertyMap(s.Properties)}
}

// producerSchema checks a new producer's schema, and returns its version.
func (c *conn) producerSchema(ctx context.Context, name names.Topic, s *pb.Schema) ([]byte, error) {
	version, err := c.server.options.Schemas.AdmitProducer(ctx, name, schemaOf(s))
	if errors.Is(err, catalog.ErrShadow) {
		err = fmt.Errorf("%w: %w", errNotAllowed, err)
	}
	return version, err
}

// consumerSchema checks a new consumer's schema.
func (c *conn) consumerSchema(ctx context.Context, name names.Topic, s *pb.Schema) error {
	return c.server.options.Schemas.AdmitConsumer(ctx, name, schemaOf(s), func() (holdsMessages bool, err error) {
		err = c.server.withTopic(ctx, name, false, func(t shadow.Topic) error {
			_, err := t.CatchUp(ctx)
			_, end := t.Bounds()
			// The first entry may be one that only compaction has kept.
			first, searchErr := t.OffsetAt(ctx, 0)
			holdsMessages, err = first < end, errors.Join(err, searchErr)
			return err
		})
		return holdsMessages, err
	})
}

// versionOf reads a version as a client names it.
func versionOf(stamp []byte) (int64, error) {
	switch {
	case stamp == nil:
		return schema.Latest, nil
	case len(stamp) == 0:
		return 0, fmt.Errorf("%w: the version is empty", schema.ErrIncompatible)
	case len(stamp) != 8:
		return 0, fmt.Errorf("%w: a version has 8 bytes, not %d", schema.ErrNotFound, len(stamp))
	}
	return int64(binary.BigEndian.Uint64(stamp)), nil
}

func (c *conn) fetchSchema(r *pb.FetchSchema, size int) {
	answer := &pb.FetchSchemaResponse{RequestId: r.RequestId}
	reply := &pb.Command{Type: pb.Command_GET_SCHEMA_RESPONSE.Enum(), FetchSchemaResponse: answer}
	c.submit(size, func(ctx context.Context) error {
		name, nameErr := names.ParseTopic(r.GetTopic())
		number, err := versionOf(r.Version)
		if err := errors.Join(nameErr, err); err != nil {
			return err
		}
		found, err := c.server.options.Schemas.Get(ctx, name, number)
		if err != nil {
			return err
		}
		whole, _ := name.SplitPartition()
		answer.Version = schema.Stamp(found.Number)
		answer.Schema = &pb.Schema{Name: new(string(whole.Namespace()) + "/" + whole.Local()), Type: pb.Schema_Type(found.Type.Number()).Enum(), Definition: append([]byte{}, found.Data...)}
		for _, key := range slices.Sorted(maps.Keys(found.Properties)) {
			answer.Schema.Properties = append(answer.Schema.Properties, &pb.Property{Key: &key, Value: new(found.Properties[key])})
		}
		c.reply(reply)
		return nil
	}, func(err error) {
		c.logRefusal(err)
		answer.Code, answer.Message = explain(err)
		c.reply(reply)
	})
}

func (c *conn) registerSchema(r *pb.RegisterSchema, size int) {
	answer := &pb.RegisterSchemaResponse{RequestId: r.RequestId}
	reply := &pb.Command{Type: pb.Command_GET_OR_CREATE_SCHEMA_RESPONSE.Enum(), RegisterSchemaResponse: answer}
	c.submit(size, func(ctx context.Context) error {
		name, err := names.ParseTopic(r.GetTopic())
		if err != nil {
			return err
		}
		wanted := r.Schema
		if wanted.GetType() == pb.Schema_NONE {
			wanted = nil
		}
		if answer.Version, err = c.producerSchema(ctx, name, wanted); err == nil {
			c.reply(reply)
		}
		return err
	}, func(err error) {
		c.logRefusal(err)
		answer.Version = nil
		answer.Code, answer.Message = explain(err)
		c.reply(reply)
	})
}
