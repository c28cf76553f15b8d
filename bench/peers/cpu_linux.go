package peers

import (
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the user and system time used so far. It reads the process's
// clock, as clock_getcpuclockid(3) names it, because /proc counts in 10 ms steps.
func (s *Server) CPU() (time.Duration, error) {
	const scheduled = 2
	var used unix.Timespec
	err := unix.ClockGettime(^s.process.Pid<<3|scheduled, &used)
	return time.Duration(used.Nano()), err
}
