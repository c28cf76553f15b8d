// Package abuse checks that real nodes stay inside --memory, and go on serving a
// healthy client, while others misbehave, a link is cut or stores are dead; and that
// a node lives through a full disk. It needs Linux, and the right to mount for the disk.
//
//	go test -tags scale ./test/abuse -v
package abuse
