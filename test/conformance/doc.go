// Package conformance runs the official Go client's own integration tests,
// unchanged, against the longhaul binary. It needs Linux with unprivileged user
// namespaces, so it is behind a build tag:
//
//	go test -tags conformance ./test/conformance -timeout 20m
//	go test -tags conformance ./test/conformance -run 'Standalone/txn'
//	go test -tags conformance ./test/conformance -run 'Stretched/core/TestDLQ$' -binary ./longhaul
//
// The client's tests are compiled from the module cache, once for each version.
// Each runs in a process of its own, and a skip counts as a failure.
//
// Those tests dial fixed ports and mostly sleep, so many run at once, each in a
// sandbox: a copy of this test binary in a network namespace that has only
// loopback. A sandbox reads jobs from its standard input and writes outcomes to
// its standard output, as JSON. It keeps one deployment, set up through flags and
// REST alone, and deletes all topics between tests. After a test that failed or
// left a setting changed, it starts a new one.
package conformance
