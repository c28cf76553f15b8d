// Package clients tests Longhaul with Pulsar's official Go, Java and Python
// clients, unchanged. It needs Java 17, Maven and Python 3.11 or later, so its
// tests are behind a build tag:
//
//	go test -tags clients ./test/clients
//
// The tests install the pinned clients under the user's cache directory.
//
// # Features
//
// TestFeatures runs the checks under testdata/java/checks and
// testdata/python/checks. One process runs all of a language's checks in
// parallel, each in a namespace of its own. Its argument is a regular expression
// that picks them, from the flag -checks. It prints "plan NAME" for each, and
// later "pass NAME", or "fail NAME" and the reason in base64. Its settings are
// the variables that start with CHECK_ in features_test.go. Without CHECK_KEYS it
// leaves out the checks of security and of PulsarAdmin.
//
// # Streams
//
// For the other tests each language has one small program, with two commands:
//
//	produce URL TOPIC,batched|unbatched,COMPRESSION ...
//	consume URL COUNT TOPIC ...
//
// Produce publishes each line of its input without waiting, prints "acked" for
// each receipt, and closes when the input ends. Consume prints a line for each
// of the first COUNT messages. A line has four fields, separated by tabs:
// topic, key, properties as sorted name=value pairs separated by commas, and
// the payload in base64. The programs check nothing: the tests do.
package clients
