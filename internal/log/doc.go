// Package log is the replicated log: one owner appends records, a quorum of
// stores syncs them, and another owner can take over at any moment without
// losing a record that was confirmed.
//
// # Writing
//
// The owner sends every record to the whole ensemble of the open segment. A
// position is confirmed once the stores that synced it satisfy the segment's
// [Rule]. To change ensemble the owner seals the segment at the confirmed
// position and publishes the next one in one compare-and-swap on the log's
// [Head], and sends the unconfirmed tail again. It confirms nothing between
// proposing that swap and learning its outcome: a late ack from the old
// ensemble would confirm a record behind the seal, and an early one from the
// new ensemble a record that no later owner would look for.
//
// # Taking over
//
//  1. Claim the head with a higher epoch.
//  2. Fence so much of the ensemble that the rest cannot satisfy the rule.
//  3. Take the longest prefix that a fenced store holds.
//  4. Write the part of it that is not known to be confirmed to a new segment,
//     until it satisfies the rule there.
//  5. Seal the old segment and publish the new one, in one swap.
//
// A timeout or an error never counts as an answer. Safety rests on epochs and
// fences alone; the clock only decides when to try something.
//
// # Resting
//
// An owner may let go of an idle log without sealing it. Once every store of the
// open segment has all its records, the owner stops for good, and records in the
// head where they end. Every claim removes that [Rest]. So a claim that swaps the
// very head which has it knows that nobody has written or fenced since, and goes
// on with the same epoch and segment, as if the log had stayed open.
//
// # Cold segments
//
// A sealed segment may gain an [Object], and then lose its ensemble. It is read
// through the [Archive] from then on. Package tier makes both changes, and only to
// segments before the latest confirmed checkpoint, so a takeover needs only stores.
//
// # Concurrency
//
// A [Log] has no goroutine and does no I/O. It reacts to calls, to answers from
// its [Env] and to ticks, which come only while something is outstanding.
// So the same code runs on real stores and in a single-threaded simulation.
// It calls its Env with its lock held and its [Listener] without.
package log
