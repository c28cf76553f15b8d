// Package alarm puts goroutines to sleep and wakes them. [Sleep] and [Wake] serve
// any loop. An [Alarm] sleeps to within microseconds, for emulating a network and
// for pacing a load.
package alarm
