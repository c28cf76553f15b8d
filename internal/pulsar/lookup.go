package pulsar

import (
	"context"
	"errors"
	"net"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/shadow"
)

// anyTopic is looked up in place of an invalid name.
const anyTopic names.Topic = "persistent://public/default/any"

// explainLookup is explain for lookups. There ServiceNotReady makes every client
// close the connection, with all its producers and consumers.
func (c *conn) explainLookup(err error) (*pb.Code, *string) {
	c.logRefusal(err)
	code, message := explain(err)
	if *code == pb.Code_ServiceNotReady {
		*code = pb.Code_MetadataError
	}
	return code, message
}

// refusesLater reports whether a lookup that fails for good is to be let through.
// The Go client shows only the code of a failed lookup, but the whole reason of
// the PRODUCER or SUBSCRIBE that follows, which any broker then refuses.
func (c *conn) refusesLater(err error) bool {
	code := codeOf(err)
	return c.goClient && (code == pb.Code_NotAllowedError || code == pb.Code_TopicNotFound)
}

func (c *conn) partitions(r *pb.Partitions, size int) {
	response := &pb.PartitionsResponse{RequestId: r.RequestId, Partitions: new(uint32(0))}
	reply := func(outcome pb.PartitionsResponse_Outcome) {
		response.Outcome = &outcome
		c.reply(&pb.Command{Type: pb.Command_PARTITIONED_METADATA_RESPONSE.Enum(), PartitionsResponse: response})
	}
	c.submit(size, func(ctx context.Context) error {
		name, err := names.ParseTopic(r.GetTopic())
		if err != nil {
			return err
		}
		count, err := c.server.options.Catalog.Partitions(ctx, name)
		if r.GetAutoCreate() && errors.Is(err, catalog.ErrTopicNotFound) {
			count, err = c.server.options.Catalog.PartitionsOnUse(ctx, name)
		}
		if err != nil {
			return err
		}
		response.Partitions = new(uint32(count))
		reply(pb.PartitionsResponse_SUCCESS)
		return nil
	}, func(err error) {
		if c.refusesLater(err) {
			reply(pb.PartitionsResponse_SUCCESS)
			return
		}
		response.Code, response.Message = c.explainLookup(err)
		reply(pb.PartitionsResponse_FAILED)
	})
}

func (c *conn) lookup(r *pb.Lookup, size int) {
	response := &pb.LookupResponse{RequestId: r.RequestId}
	reply := func(outcome pb.LookupResponse_Outcome) {
		response.Outcome = &outcome
		c.reply(&pb.Command{Type: pb.Command_LOOKUP_RESPONSE.Enum(), LookupResponse: response})
	}
	c.submit(size, func(ctx context.Context) error {
		name, err := names.ParseTopic(r.GetTopic())
		if c.refusesLater(err) {
			name = anyTopic
		} else if err != nil {
			return err
		}
		location, err := c.server.options.Broker.Lookup(ctx, name, c.clientOf(r))
		if err != nil {
			return err
		}
		if err := c.checkReachable(location); err != nil {
			return err
		}
		response.ServiceUrl, response.ServiceUrlTls = urlsOf(location)
		response.Authoritative = new(true)
		reply(pb.LookupResponse_CONNECT)
		return nil
	}, func(err error) {
		response.Code, response.Message = c.explainLookup(err)
		reply(pb.LookupResponse_FAILED)
	})
}

func (c *conn) clientOf(r *pb.Lookup) shadow.Client {
	client := shadow.Client{Listener: r.GetListenerName(), Property: propertyMap(r.Properties)[shadow.RegionProperty]}
	if address, ok := c.socket.RemoteAddr().(*net.TCPAddr); ok {
		client.Address = address.AddrPort().Addr()
	}
	return client
}
