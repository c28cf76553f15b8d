package store

import (
	"slices"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Erase is Drop for segments whose bytes must leave the disk. The files that have
// any are then collected, however much else is live in them.
func (s *Store) Erase(ids ...segment.ID) error {
	err := s.call(func() error {
		s.erasing = true
		defer func() { s.erasing = false }()
		return s.drop(ids)
	})
	if err != nil {
		return err
	}
	return s.checkpoint() // It saves which files those are.
}

// Erasing reports whether some file still has records that were given to Erase.
func (s *Store) Erasing() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.ContainsFunc(s.files, func(f dataFile) bool { return f.erase })
}
