// Package shadow lets a client use any topic through a broker of its own region.
//
// The [Router] is a broker's front door. It answers a lookup with the topic's
// owner if that is in the client's region, and else with the region's shadow: a
// broker that relays producers to the owner (package relay) and serves consumers
// from the region's own copy (package regional), under the owner's message ids.
// A shadow is made when a client needs it and dropped when none has for a while.
//
// # Homes
//
// A durable subscription is dispatched by one broker, its home: the owner, or a
// shadow to which the owner has lent it. Consumers at other brokers are relayed
// to the home, so each subscription type means the same everywhere. The first
// consumer's broker becomes the home, and stays it until its consumers have gone
// or another region does most of the consuming.
//
// A home takes acks at once and sends them on to the owner, which saves them in
// the topic's log; an ack receipt waits for that. A loan lasts as long as its
// line, and the owner takes nothing from one that has ended. A home that loses
// its line offers its acks to whoever owns the topic next, and carries on if the
// subscription has not been used or moved meanwhile.
//
// Readers have no state worth a home: each is served where it connects.
//
// # Shadow topics
//
// Pulsar's named shadow topic is its source under another name. It has no log:
// its subscriptions are among the source's, in a [Scope] that no client can name.
//
// # Allowed regions
//
// A broker outside a namespace's allowed regions serves none of its topics, and
// its lookups name a broker inside. An owner also refuses such a broker, which may
// not have heard of the policy yet.
//
// # Locks
//
// They are taken in the order router, shadow, home, subscription.
package shadow
