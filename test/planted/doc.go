// Package planted shows that the simulations and the fault harness
// catch the bugs in package bugs. Each needs a build of its own, so the tests are
// behind a tag:
//
//	go test -tags planted ./test/planted
package planted
