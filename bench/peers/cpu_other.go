//go:build !linux

package peers

import "time"

// CPU returns the user and system time used so far.
func (s *Server) CPU() (time.Duration, error) {
	used, err := s.process.Times()
	if err != nil {
		return 0, err
	}
	return time.Duration((used.User + used.System) * float64(time.Second)), nil
}
