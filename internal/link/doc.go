// Package link pairs clusters and copies topics between them.
//
// # Guarantees
//
// For every topic of a namespace that is granted to a link, the entries that the
// routes send over it are stored by the other cluster exactly once and in the order
// of their origin, or are recorded there as a gap if no cluster can supply them. The
// receiver's own log is the only record of what it has: it opens each topic's stream
// with its mark for each origin, a count and a running hash, and the sender goes on
// from there. So any error may simply end the stream. A topic's holds, which keep
// retention away, pass an entry only after its destinations have confirmed it. What
// cannot be copied stalls its topic with a named reason, and is tried again on a timer.
//
// # Parts
//
// A Manager has a peer for each linked cluster. A peer keeps a session with each of
// that cluster's brokers (session.go), tells it the routes (routes.go), and has a flow
// for each topic that this broker sends. The routes make a flow's plan. Its decisions
// are in cursor, which does no I/O; an attempt is its life on one stream; receiver is
// the other end of that stream. compare.go mends the copies of a restored origin,
// fetch.go gets what a stream cannot give, reach.go follows destinations behind a relay,
// reoffer.go brings back a topic that a cluster on their way has deleted,
// limit.go shares out a bandwidth limit, and ask.go carries questions between clusters.
//
// # Formats
//
// Metadata has the tables "links", by cluster name, and "invitations", by the
// hash of the secret. Both are JSON, under the version of package meta.
// These are the services of package transport:
//
//	link.pair        call, open to anyone: redeems an invitation
//	link.hello       call: starts a session; version, addresses and pause
//	link.namespaces  call: exchanges routes
//	link.ask         call: a question
//	link.topic       stream: a feed one way, and what wire.go lists the other
//	link.forward     call, inside a cluster: a question for another broker
//	link.demand      call, inside a cluster: what a broker wants of the limits
//
// Calls and the stream's header are JSON.
//
// # Concurrency
//
// One mutex per peer guards its sessions, its flows and their cursors. Every publish
// takes it for a moment, so nothing that locks a topic or does I/O runs under it. An
// idle topic has a stream, but no goroutine or timer.
package link
