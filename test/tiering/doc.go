// Package tiering tests cold storage with real longhaul processes and a real S3
// server. It needs SeaweedFS's weed on PATH:
//
//	go test -tags s3 ./test/tiering
package tiering
