// Package perf generates load for any server that speaks Pulsar's protocol, and
// measures it. It is meant to share a machine with that server, so it works on
// raw frames, with no allocation, goroutine or system call per message.
//
// A run has one lane per requested connection. A lane owns some seats (a seat is
// a producer or a consumer on one topic or partition) and a connection to each
// broker that serves them. One goroutine per lane writes, one per connection
// reads, and the lane's mutex guards all that they share. It is never held
// across I/O.
//
// A seat whose broker closes it, fails or falls silent registers again, and a
// producer then resends its unacked frames byte for byte. Only acked messages
// are counted, and a receipt out of order ends the run with an error.
package perf

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
)

// Defaults for the Options that are left at zero.
const (
	DefaultSilence = 5 * time.Second
	DefaultTimeout = 30 * time.Second
)

const (
	maxTopics      = 1_000_000
	maxConnections = 1024
	maxWindow      = 10_000_000
)

// TLSScheme starts a service URL that asks for TLS.
const TLSScheme = reach.TLSScheme

// ErrOptions is wrapped by the error for options that cannot be used.
var ErrOptions = errors.New("invalid settings")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrOptions, fmt.Sprintf(format, args...))
}

// Options are what Produce and Consume have in common.
type Options struct {
	// ServiceURL is pulsar://host:port, or pulsar://host:port,host:port.
	// With TLSScheme every connection uses TLS.
	ServiceURL string
	TLS        *tls.Config
	// AuthMethod is Pulsar's name for what AuthData returns. Without it, a
	// certificate in TLS is the proof.
	AuthMethod string
	AuthData   func() (string, error)
	// Topic is used as it is or, with Topics above 1, as Topic-0, Topic-1 and so
	// on. Every partition of a partitioned topic is used.
	Topic  string
	Topics int
	// Connections is how many are opened to each broker; 0 means 1.
	Connections int
	// The run ends after Count messages or after Duration, whichever comes
	// first; 0 means no limit.
	Count    int64
	Duration time.Duration
	// Window is the most messages in flight, over all connections; 0 picks one.
	Window int
	// Silence is how long a broker may leave pings unanswered before its
	// connection is given up. Timeout is how long the run may wait without any
	// progress before it fails.
	Silence, Timeout time.Duration
	// Progress, if set, is called a few times a second with the messages so far.
	Progress func(messages int64)
	// Begin, if set, is called when every producer or consumer is registered, and
	// the load waits for it. End is called after the load, before they are closed.
	Begin, End func()
}

// complete checks the options and fills in their defaults.
func (o *Options) complete() error {
	o.Topics, o.Connections = cmp.Or(o.Topics, 1), cmp.Or(o.Connections, 1)
	o.Silence, o.Timeout = cmp.Or(o.Silence, DefaultSilence), cmp.Or(o.Timeout, DefaultTimeout)
	switch {
	case o.Topics < 1 || o.Topics > maxTopics:
		return invalid("topics must be from 1 to %d", maxTopics)
	case o.Connections < 1 || o.Connections > maxConnections:
		return invalid("connections must be from 1 to %d", maxConnections)
	case o.Window < 0 || o.Window > maxWindow:
		return invalid("the window must be from 1 to %d", maxWindow)
	case o.Count < 0 || o.Duration < 0:
		return invalid("count and duration cannot be negative")
	case o.Silence < time.Millisecond || o.Timeout < time.Millisecond:
		return invalid("silence and timeout must be at least 1ms")
	}
	return nil
}

// TopicNames lists the full names of the run's topics.
func (o *Options) TopicNames() ([]names.Topic, error) {
	topics := make([]names.Topic, o.Topics)
	for i := range topics {
		name := o.Topic
		if o.Topics > 1 {
			name += "-" + strconv.Itoa(i)
		}
		var err error
		if topics[i], err = names.ParseTopic(name); err != nil {
			return nil, invalid("%v", err)
		}
	}
	return topics, nil
}

func (o *Options) service() reach.Service {
	return reach.Service{URL: o.ServiceURL, TLS: o.TLS, Method: o.AuthMethod, Secret: o.AuthData}
}
