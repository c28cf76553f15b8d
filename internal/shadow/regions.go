package shadow

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/relay"
)

// ErrOutside is wrapped by the refusal to serve a topic in a region that its
// namespace does not allow.
var ErrOutside = errors.New("outside the allowed regions")

// CheckRegion refuses a topic whose messages may not enter this node's region. A
// shadow topic's messages are its source's.
func (r *Router) CheckRegion(name names.Topic) error {
	if is, ok := r.options.Catalog.ShadowTopic(name); ok {
		name = is.Source
	}
	return r.checkNode(name.Namespace(), r.self, r.here)
}

// checkCaller refuses another broker's request, unless both may have the topic's messages.
func (r *Router) checkCaller(ctx context.Context, name names.Topic) error {
	var region string
	if n := r.options.Nodes.View().Node(relay.Caller(ctx)); n != nil {
		region = n.Region
	}
	return errors.Join(r.CheckRegion(name), r.checkNode(name.Namespace(), relay.Caller(ctx), region))
}

func (r *Router) checkNode(ns names.Namespace, node, region string) error {
	if p := r.options.Catalog.NamespacePolicy(ns); !p.Allows(region) {
		return fmt.Errorf("node %s is %w of %s (%s)", node, ErrOutside, ns, strings.Join(p.Regions, ", "))
	}
	return nil
}
