// Package migration tests both ways in from a real Apache Pulsar: the import, and
// Pulsar's own geo-replication. It needs Java, and Maven to fetch Pulsar once:
//
//	go test -tags pulsar ./test/migration
package migration
