package pulsar

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

var errNoSchema = errors.New("the topic has no schema")

var schemaCodes = []errorCode{{errNoSchema, pb.Code_TopicNotFound}}

// producerSchema checks a new producer's schema, and returns its version.
func (c *conn) producerSchema(ctx context.Context, name names.Topic, schema *pb.Schema) ([]byte, error) {
	return nil, c.consumerSchema(ctx, name, schema)
}

// consumerSchema checks a new consumer's schema.
func (c *conn) consumerSchema(_ context.Context, _ names.Topic, schema *pb.Schema) error {
	if kind := schema.GetType(); kind != pb.Schema_NONE && kind != pb.Schema_AUTO_CONSUME {
		return fmt.Errorf("%w; send and receive raw bytes", unsupported(fmt.Sprintf("a schema (here %v) is", kind)))
	}
	return nil
}

func (c *conn) fetchSchema(r *pb.FetchSchema, _ int) {
	answer := &pb.FetchSchemaResponse{RequestId: r.RequestId}
	answer.Code, answer.Message = explain(errNoSchema)
	c.reply(&pb.Command{Type: pb.Command_GET_SCHEMA_RESPONSE.Enum(), FetchSchemaResponse: answer})
}

func (c *conn) registerSchema(r *pb.RegisterSchema, _ int) {
	answer := &pb.RegisterSchemaResponse{RequestId: r.RequestId, Version: []byte{}}
	if err := c.consumerSchema(c.ctx, "", r.Schema); err != nil {
		answer.Code, answer.Message = explain(err)
	}
	c.reply(&pb.Command{Type: pb.Command_GET_OR_CREATE_SCHEMA_RESPONSE.Enum(), RegisterSchemaResponse: answer})
}
