// Package tier moves cold segments to S3, reads them there, and deletes their
// objects when no log lists them any more. Package topic decides what is cold.
//
// # Moving
//
// A topic's owner moves consecutive sealed segments into one object:
//
//  1. Record the object in the metadata, as uploading, under a key that is never
//     used again.
//  2. Copy the segments from their stores into it.
//  3. Read all of it back, as a reader would.
//  4. In one commit, mark the record as stored and give each segment its
//     [log.Object]. Without a deletion lag that also empties their ensembles, and
//     the stores then free their copies by themselves.
//
// When a lag ends, the object is read once more. If it is damaged, the same steps
// give the segment a new one.
//
// # Deleting
//
// Every object has a record from before it exists until after it is deleted. A
// stored object goes once no segment refers to it, which is final. An unfinished
// one is first marked as abandoned, which makes step 4 fail. So no clock or lease
// is needed for safety, and any number of nodes may sweep at once.
//
// An upload may still land after its record has gone. So the cluster's folder in
// each place is also listed: soon after an upload was abandoned, then ever more
// rarely. What is listed first and has no record afterwards is deleted. Nothing
// outside the folder is touched, nor any key in it that has another form.
//
// # Keys
//
//	PREFIX/longhaul-CLUSTER/LOG/FIRST-RANDOM
//
// CLUSTER is from the fingerprint of the cluster's authority, LOG is the log's id
// and FIRST the first position, each as 16 hexadecimal digits. No name of a tenant,
// namespace or topic is part of a key. RANDOM starts with 8 digits of the cluster's
// generation: an object from before a restore is never deleted for lack of a record.
//
// # Objects
//
// An object is one or more segments, each as its blocks and then its index. A block
// is whole records, as a new [segment.Coder] writes them. In an index the numbers
// are uvarints, but for the three little-endian words at its end:
//
//	version, log, epoch, counter, first position, first offset
//	count, then each block: bytes, records, entries, CRC-32C
//	length of the above, CRC-32C of the above, "LHob"
//
// The metadata says where each index is, and an object can also be walked from its
// end. No record is served before its block and its index have passed their checks.
//
// # Concurrency
//
// A few workers move one object each at a time, one goroutine sweeps, and each
// ranged read has a goroutine. An idle topic costs nothing here.
package tier
