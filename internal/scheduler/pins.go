package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// pinKey is the topic's path and a slash, so that the pin goes with the topic,
// and then the index if it is a partition.
func pinKey(name names.Topic) string {
	base, index := name.SplitPartition()
	if index < 0 {
		return name.Path() + "/"
	}
	return base.Path() + "/" + strconv.Itoa(index)
}

func pinnedTopic(key string) names.Topic {
	cut := strings.LastIndexByte(key, '/')
	name := names.TopicAt(key[:cut])
	if index, err := strconv.Atoi(key[cut+1:]); err == nil {
		return name.Partition(index)
	}
	return name
}

func honours(n *netmap.Node, pin navigator.Pin) bool {
	return n.Name == pin.Node || n.Region == pin.Region
}

func describePin(pin navigator.Pin) string {
	if pin.Node != "" {
		return "node " + pin.Node
	}
	return "region " + pin.Region
}

// PinOf returns a topic's pin, or the zero value. A partition without one of its
// own has its topic's.
func (s *Scheduler) PinOf(name names.Topic) navigator.Pin {
	if s.pins.Len() == 0 {
		return navigator.Pin{}
	}
	item, found := s.pins.Get(pinKey(name))
	if base, index := name.SplitPartition(); !found && index >= 0 {
		item, _ = s.pins.Get(pinKey(base))
	}
	return item.Value
}

// Pinned is a topic with its pin.
type Pinned struct {
	Topic names.Topic `json:"topic"`
	navigator.Pin
	// Broken says why the pin cannot be kept now, if it cannot.
	Broken string `json:"broken,omitempty"`
}

// Pins lists the pins by topic.
func (s *Scheduler) Pins() []Pinned {
	pins := []Pinned{}
	for _, item := range s.pins.List("") {
		p := Pinned{Topic: pinnedTopic(item.Key), Pin: item.Value}
		if p.Broken = s.forbids(p.Topic, p.Pin); p.Broken == "" && !honoured(s.candidates(p.Topic), p.Pin) {
			p.Broken = describePin(p.Pin) + " is down, draining or out of reach"
		}
		pins = append(pins, p)
	}
	slices.SortFunc(pins, func(a, b Pinned) int { return strings.Compare(string(a.Topic), string(b.Topic)) })
	return pins
}

func honoured(brokers []*netmap.Node, pin navigator.Pin) bool {
	return slices.ContainsFunc(brokers, func(n *netmap.Node) bool { return honours(n, pin) })
}

// forbids says which setting rules a pin out, if any does.
func (s *Scheduler) forbids(name names.Topic, pin navigator.Pin) string {
	brokers := s.nodes.View().Where(func(n *netmap.Node) bool { return n.Has(netmap.Broker) && honours(n, pin) })
	if len(brokers) == 0 {
		if pin.Node != "" {
			return fmt.Sprintf("the cluster has no broker named %q", pin.Node)
		}
		return fmt.Sprintf("the cluster has no broker in a region named %q", pin.Region)
	}
	region, preferred := brokers[0].Region, s.ownerRegions()
	switch {
	case !s.Admits(name.Namespace(), region):
		return fmt.Sprintf("region %s is not allowed for namespace %s", region, name.Namespace())
	case len(preferred) > 0 && !slices.Contains(preferred, region):
		return fmt.Sprintf("region %s is not among the cluster's ownerRegions", region)
	}
	return ""
}

// SetPin holds a topic on a node or in a region; the zero pin lets it go. Setting
// that of a partitioned topic removes those of its partitions. The owner makes the
// move by itself.
func (s *Scheduler) SetPin(ctx context.Context, name names.Topic, pin navigator.Pin) error {
	if pin.Node != "" && pin.Region != "" {
		return fmt.Errorf("%w: a pin names a node or a region, not both", catalog.ErrPolicy)
	}
	for {
		guard, err := s.pinnable(ctx, name)
		if err != nil {
			return err
		}
		ops, err := s.pinOps(ctx, name, pin)
		if err != nil {
			return err
		}
		if _, err = s.store.Commit(ctx, []meta.Guard{guard}, ops...); !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

// pinnable returns the guard that a topic, which must have logs, still exists.
func (s *Scheduler) pinnable(ctx context.Context, name names.Topic) (meta.Guard, error) {
	guard, exists, err := s.catalog.Pin(ctx, name)
	if err != nil {
		return guard, err
	} else if !exists {
		return guard, fmt.Errorf("%w: %s", catalog.ErrTopicNotFound, name)
	}
	if _, err = s.catalog.Resolve(ctx, name, false); errors.Is(err, catalog.ErrShape) {
		err = nil
	}
	return guard, err
}

func (s *Scheduler) pinOps(ctx context.Context, name names.Topic, pin navigator.Pin) ([]meta.Op, error) {
	if err := s.store.Sync(ctx); err != nil {
		return nil, err
	}
	s.nodes.Refresh() // The broker may have just joined.
	key := pinKey(name)
	ops := []meta.Op{s.pins.Remove(key)}
	base, index := name.SplitPartition()
	if pin != (navigator.Pin{}) {
		if why := s.forbids(name, pin); why != "" {
			return nil, fmt.Errorf("%w: %s cannot be pinned: %s", catalog.ErrPolicy, name, why)
		}
		ops[0] = s.pins.Put(key, pin)
	} else if _, own := s.pins.Get(key); index >= 0 && !own && s.PinOf(base) != pin {
		return nil, fmt.Errorf("%w: %s has the pin of its topic; unpin %s", catalog.ErrPolicy, name, base)
	}
	if index < 0 {
		for _, item := range s.pins.List(key) {
			if item.Key != key {
				ops = append(ops, s.pins.Remove(item.Key))
			}
		}
	}
	return ops, nil
}
