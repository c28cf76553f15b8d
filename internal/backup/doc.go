// Package backup saves a cluster's metadata, and brings a cluster back from metadata
// that is older than its stores.
//
// # Generations
//
// A restore starts a new generation of the cluster, numbered by the time. Certificates
// and etcd keys carry the number, so nodes of two generations share neither stores nor
// metadata. Package node tells old nodes of the new one, and they rejoin.
//
// # Phases
//
// [Begin] loads the metadata, with a [Record] of the restore. Until that says Done,
// nodes run only their store and etcd: nothing is acknowledged, repaired or freed, on
// stores or in buckets. Meanwhile the node that restored runs [Reconcile]:
//
//  1. Gathering. It waits for every store that was not declared lost. Nodes that joined
//     after the snapshot are known from the rosters that nodes keep ([Readmit]).
//  2. Rebuilding. It makes each log's list of segments anew from what the stores and
//     buckets hold (chain.go), seals it, and raises its epoch above every fence. A log
//     that the catalog lacks is adopted by the label in its last checkpoint. One that
//     cannot be loaded is taken out of the metadata, and so is never freed.
//
// Rebuilding changes nothing on stores or in buckets, and may be repeated after a crash.
//
// # File
//
// Numbers are uvarints, and a blob has its length before it.
//
//	"longhaul backup\n", version
//	blob: the header, as JSON
//	count, then each: blob TABLE/KEY, blob value
//	SHA-256 of all the above
//
// # Concurrency
//
// Logs are rebuilt side by side. The Record changes only by compare-and-swap.
package backup
