// Package proof says what linked clusters hold of each other's messages. It
// relies on no sender's bookkeeping: it compares the topics' marks, a count and a
// running hash for each origin, at the two ends of a route.
//
// # Surveys
//
// A survey is one cluster's marks for a namespace. The node that takes it notes
// the time, brings its metadata up to date, and asks each topic's owner. The
// owner does the same, which closes any topic that was taken from it, loads the
// topic if need be, and answers once all that it has appended is confirmed. So a
// survey counts every entry that was appended before its time. A topic that does
// not answer is an error in the survey, and is never left out. A topic that
// was deleted before its destinations had confirmed it is there as a grave.
//
// # Verifying
//
// Verify surveys every cluster on a namespace's routes, and then asks again about
// the topics whose marks differ. The asking node holds all the state, so any
// broker can answer any question.
//
// # Watermarks
//
// One broker of a destination, its keeper, has an account for each namespace and
// origin. Every few seconds it asks the origin for a cut: a survey, reduced to
// the topics that changed since the last one. Each is then a debt until the
// destination's mark covers it. The watermark is the time of the latest cut that
// leaves no debt. Accounts are in memory only: a new keeper says "unknown" until
// it has settled a cut of its own.
//
// # Formats
//
// Questions are JSON, and the names of services and operations end in their
// version. Lists of topics are compressed, as packed.
package proof
