// Package transport carries all traffic between nodes, of one cluster or of two.
//
// An Endpoint owns the peer port. A Session joins two endpoints, and carries
// Streams that either side opens to a named Service. A stream delivers whole
// messages in order, or ends: nothing is retried here. A stream's end loses at
// most a suffix of its messages.
//
// # Lanes
//
// A session is six TLS 1.3 connections, its lanes. One is the control channel:
// pings, credit and streams of class Control. The other five form the data
// channel. A channel sends numbered batches, each on whichever lane is free,
// and the receiver takes them in number order, so a single stream can fill
// several TCP windows. The failure of any lane ends the session.
//
// Live and bulk batches are numbered apart, and the first data lane carries no
// bulk, so a backlog's full sockets and lost packets do not hold live messages
// up. Live spills onto the other lanes when one is not enough. There it goes
// before bulk, which is guaranteed a quarter. Streams of a class take turns, and
// batches shrink on a slow path so that turns still mean something there. A
// stream that changes class names the batch of the other sequence that comes first.
//
// While there is live traffic on a long path, a governor paces bulk so that it
// builds no queue there. A lane that waits for its path compresses harder, and on
// Linux asks for a larger send buffer and for BBR.
//
// # Credit
//
// A message is charged to its channel's window when its first fragment is sent,
// and the charge comes back when the receiver releases it. A stream may have in
// flight as much as is still free of the first three quarters of the window.
// The last quarter serves only streams with nothing in flight, so streams that
// are stalled with full pipelines cannot stop the rest. See window.go.
//
// # Format, version 1
//
// Fixed-size numbers are big-endian. Each lane starts with a hello from the
// dialler, and an answer once all lanes have arrived:
//
//	hello   version:2 session:16 lane:1 timeout-ms:4 window:4
//	answer  length:2 refusal        (empty if accepted; the same in every version)
//	        window:4                (if accepted)
//	batch   kind:1 number:4 length:4 body
//	frame   kind:1 stream:uvarint value:uvarint length:uvarint payload
//
// frame.go lists the kinds.
//
// # Concurrency
//
// A session has a reader and a writer per lane, one goroutine that watches for
// silence, and one mutex, which also guards its streams. Encryption, compression
// and all callbacks run outside it. A stream has a goroutine only while it has
// messages to hand to its Handler. All methods are safe for concurrent use.
package transport
