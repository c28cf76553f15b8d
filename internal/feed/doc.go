// Package feed is the wide-area stream "topic T from offset N": it carries a
// topic's entries, in order and byte for byte, over one transport stream. Its
// user decides which entries go, and what their arrival means.
//
// # Format
//
// A message is a version byte (1), the entries' data as columns.go lays it out,
// and then runs, up to its end:
//
//	run    cluster length | cluster | u64 log | sequence | u64 hash | count | rest
//	rest   checksum count | u32 checksums | entries, or if count is 0: reason length | reason
//	entry  offset delta | time delta | messages
//
// Fixed numbers are little-endian and the others are varints. Each delta is from
// the entry before it in the message, or from 0. An entry of 0 messages is a
// placeholder, and a run of 0 entries a gap. A run has no checksums, or the one that
// each entry was published with. The transport compresses whole messages, so compression works
// across entries.
//
// # Flow
//
// A Sender never waits for an answer: only the stream's credit holds it back,
// so one topic can fill a long path. A Pump drives all the Senders of a path.
// It takes turns among them, bounds the bytes that wait for the transport, and
// keeps separate workers and bytes for live and for late topics, so that a
// backlog neither delays live entries nor is starved by them.
//
// # Concurrency
//
// An idle Sender has no goroutine, timer or buffer. A Source is called by one
// goroutine at a time, with no lock of this package held.
package feed
