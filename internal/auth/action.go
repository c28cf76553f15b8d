package auth

import (
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// Action is what a client wants to do. The zero Action is allowed to nobody.
type Action uint8

const (
	// Probe needs no credentials: it is for load balancers.
	Probe Action = iota + 1
	// Connect is allowed to every role.
	Connect
	// Lookup is allowed to those who may produce or consume.
	Lookup
	// Produce and Consume are granted on a namespace or a topic.
	Produce
	Consume
	// Administer is allowed to the tenant's admin roles, as are the three above.
	Administer
	// Operate is allowed to superusers only.
	Operate
)

// Resource is what an Action is about. Its narrower parts may be empty.
type Resource struct {
	Tenant       string
	Namespace    names.Namespace
	Topic        names.Topic
	Subscription string
}

// OnNamespace returns the Resource that is a namespace.
func OnNamespace(ns names.Namespace) Resource { return Resource{Tenant: ns.Tenant(), Namespace: ns} }

// OnTopic returns the Resource that is a topic, or a subscription to it.
func OnTopic(name names.Topic, subscription string) Resource {
	r := OnNamespace(name.Namespace())
	r.Topic, r.Subscription = name, subscription
	return r
}

// completed fills in the wider parts from the narrowest, so they cannot disagree.
func (r Resource) completed() Resource {
	switch {
	case r.Topic != "":
		return OnTopic(r.Topic, r.Subscription)
	case r.Namespace != "":
		r.Tenant = r.Namespace.Tenant()
	}
	return r
}

func (r Resource) String() string {
	switch {
	case r.Topic != "" && r.Subscription != "":
		return fmt.Sprintf("%s as subscription %.200q", r.Topic, r.Subscription)
	case r.Topic != "":
		return string(r.Topic)
	case r.Namespace != "":
		return "namespace " + string(r.Namespace)
	}
	return fmt.Sprintf("tenant %.200q", r.Tenant)
}
