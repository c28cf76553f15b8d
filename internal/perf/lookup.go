package perf

import (
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// service returns a connection to a host of the service URL. It stays with a
// host until that cannot be reached.
func (l *lane) service() (*conn, error) {
	r := l.run
	turn := r.hostTurn.Load()
	c, err := l.connect(reach.Route{Address: r.hosts[turn%uint64(len(r.hosts))]})
	if err != nil {
		r.hostTurn.CompareAndSwap(turn, turn+1)
	}
	return c, err
}

// partitions returns a topic's partitions, or the topic itself if it has none.
func (l *lane) partitions(topic names.Topic) ([]names.Topic, error) {
	c, err := l.service()
	if err != nil {
		return nil, err
	}
	id := l.run.ids.Add(1)
	reply, err := c.request(id, &pb.Command{
		Type:       pb.Command_PARTITIONED_METADATA.Enum(),
		Partitions: &pb.Partitions{Topic: new(string(topic)), RequestId: &id},
	})
	if err != nil {
		return nil, err
	}
	answer := reply.GetPartitionsResponse()
	switch n := answer.GetPartitions(); {
	case answer.GetOutcome() == pb.PartitionsResponse_FAILED:
		return nil, &reach.Refusal{Code: answer.GetCode(), Message: answer.GetMessage()}
	case n == 0:
		return []names.Topic{topic}, nil
	case n > maxTopics:
		return nil, invalid("it has %d partitions; the limit is %d", n, maxTopics)
	}
	partitions := make([]names.Topic, answer.GetPartitions())
	for i := range partitions {
		partitions[i] = topic.Partition(i)
	}
	return partitions, nil
}

// lookup returns a connection to the broker that serves a topic.
func (l *lane) lookup(topic names.Topic) (*conn, error) {
	c, err := l.service()
	if err != nil {
		return nil, err
	}
	route, err := l.run.service().Lookup(topic, c.route, func(at reach.Route, command func(uint64) *pb.Command) (*pb.Command, error) {
		c, err := l.connect(at)
		if err != nil {
			return nil, err
		}
		id := l.run.ids.Add(1)
		return c.request(id, command(id))
	})
	if err != nil {
		return nil, err
	}
	return l.connect(route)
}

// connectURL connects to a broker's URL, through a proxy's address if given.
func (l *lane) connectURL(url, proxy string) (*conn, error) {
	route, err := reach.RouteTo(url, proxy)
	if err != nil {
		return nil, err
	}
	return l.connect(route)
}
