// Package meta keeps a cluster's metadata in etcd: configuration, owners and
// segment lists, never anything per message. A Store is a node's connection to
// etcd, a Table holds typed values, and Embedded is an etcd member that runs
// inside the node.
//
// # Keys
//
// Everything lives under /longhaul/CLUSTER/, or after a restore under
// /longhaul/CLUSTER,GENERATION/:
//
//	format                     version of this layout; a newer one is refused
//	tables/TABLE/KEY           a value: JSON, or the compact form of a Codec
//	tables/TABLE,pages/N       the rows of a PagedTable whose keys hash to N (page.go)
//	lanes/WRITER/N             "SEQUENCE UNIXTIME" of the lane's last batch
//	lanes/WRITER/N/SEQUENCE/I  commit I of that batch failed its guards
//
// # Writes
//
// Commits from all callers wait in one queue. Each of a few lanes takes what
// is waiting and sends it as one etcd transaction, with a nested transaction
// per commit, so a lone commit leaves at once and a crowd shares round trips.
// Commits that touch the same key take effect in the order they were made.
//
// A batch is guarded by its lane's key and rewrites it. So it lands at most
// once, however often it is sent and however late a copy arrives, and a copy
// that comes second reads the outcome of the first from the lane. The lanes of
// a crashed writer are removed after a week. A writer that is cut off for that
// long with a batch in doubt sends it again under its commits' own guards.
//
// A guard on a row of a PagedTable is checked against the cached page, and the
// commit then depends on that page's revision. If only another row of the page has
// changed, the commit is made again, so callers see no conflict but their own.
//
// # Reads
//
// Fetch and Scan are linearizable. A CachedTable follows etcd through a watch
// and also takes this Store's commits and fetches as they return. Each key
// only moves forward in time; it may skip states. Sync waits until the caches
// have caught up with other Stores' commits. A LazyTable is cached only on the
// nodes that ask for all of it. It catches up when it is read, and Sync leaves it out.
//
// # Failures
//
// A request goes to the preferred member: the embedded voter while it works,
// else the last one that answered. With no answer after 250 ms it goes to the
// next as well, and the first answer wins. A write waits longer while the member
// is answering earlier ones. A read four times a second keeps the preference and
// Available current, and watches follow the preference. That is how they leave a
// member that is frozen, cut off or leaderless.
// An etcd whose revision goes back has lost writes, and counts as unavailable
// from then on.
//
// # History
//
// Embedded members drop history that is 20 s old, and recover by themselves
// when it has filled their quota. An external etcd may have other users, so its
// history is left to its own --auto-compaction-retention. Its default limits on
// transactions suffice.
//
// # Concurrency
//
// All methods are safe for concurrent use. Callbacks run on the Store's
// goroutines or inside Fetch, and must not wait for the Store.
package meta
