// Package auth finds out who a client is, and decides what it may do.
package auth

import "github.com/longhaul-mq/longhaul/internal/names"

// Action is what a client wants to do. The zero Action is allowed to nobody.
type Action uint8

const (
	// Probe needs no credentials: it is for load balancers.
	Probe Action = iota + 1
	// Connect is allowed to every role.
	Connect
	// Lookup is allowed to those who may produce or consume.
	Lookup
	Produce
	Consume
	// Administer is allowed to the tenant's admin roles.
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
