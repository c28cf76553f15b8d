package store

import (
	"slices"
)

// inventoryTurn is how many segments Inventory looks at in one turn of the writer.
const inventoryTurn = 1024

// Inventoried is what a store can tell of a segment when the metadata cannot.
type Inventoried struct {
	Held
	// Confirmed is as in segment.Fenced, and Fence the epoch at which the log is fenced.
	Confirmed uint64
	Fence     uint32
}

// Inventory is Segments with more detail, and without trailing copies.
func (s *Store) Inventory() ([]Inventoried, error) {
	held, err := s.Segments()
	var all []Inventoried
	for turn := range slices.Chunk(held, inventoryTurn) {
		if err != nil {
			break
		}
		err = s.call(func() error {
			for _, h := range turn {
				st, err := s.segmentState(h.ID)
				if err != nil {
					return err
				}
				all = append(all, Inventoried{h, st.confirmed, uint32(st.log.end)})
			}
			return nil
		})
	}
	return slices.DeleteFunc(all, func(i Inventoried) bool { return i.ID.IsTrailing() }), err
}
