//go:build !linux && !darwin

package budget

// delivered is unknown here, so only finished writes count as progress.
func delivered(int) uint64 { return 0 }
