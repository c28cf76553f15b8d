//go:build !linux

package transport

// tuneIfFar has nothing to choose from on this system.
func tuneIfFar(int) {}
