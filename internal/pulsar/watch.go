package pulsar

import (
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// watchState holds a connection's topic watchers.
type watchState struct{}

func (c *conn) watchTopics(r *pb.WatchTopics, _ int) {
	c.refuse(r.GetRequestId(), unsupported("topic watchers are"))
}

func (c *conn) closeWatcher(r *pb.WatchTopicsClose) { c.succeed(r.GetRequestId()) }
