package forecast

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// A Tracker is saved, in little-endian order, as
//
//	version (1 byte) | time of the last round (float64) | series ... | CRC-32 of all that
//
// and each series that has a model as a savedSeries, its name and its region.
// Any change to savedSeries or to the types within it needs a new version.
const (
	stateVersion = 1
	headSize     = 1 + 8
)

type savedSeries struct {
	Namespace                bool
	NameLength, RegionLength uint16
	Recent                   rates
	Usual, Active            float64
	Model                    state
}

var errDamaged = errors.New("the saved forecast is damaged")

// MarshalBinary saves the models. Smoothing and the scores of topics without a model start afresh.
func (t *Tracker) MarshalBinary() ([]byte, error) {
	b := binary.LittleEndian.AppendUint64([]byte{stateVersion}, math.Float64bits(t.last))
	var err error
	t.each(func(namespace bool, name string, s *series) {
		if s.model == nil || err != nil || max(len(name), len(s.region)) > math.MaxUint16 {
			return
		}
		b, err = binary.Append(b, binary.LittleEndian, &savedSeries{
			namespace, uint16(len(name)), uint16(len(s.region)), s.recent, s.usual, s.active, s.model.s,
		})
		b = append(append(b, name...), s.region...)
	})
	if err != nil {
		return nil, err
	}
	return binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b)), nil
}

// UnmarshalBinary replaces all that the Tracker knows with saved models. On an error it changes nothing.
func (t *Tracker) UnmarshalBinary(b []byte) error {
	if len(b) > 0 && b[0] != stateVersion {
		return fmt.Errorf("the saved forecast has version %d, and this build reads version %d", b[0], stateVersion)
	}
	end := len(b) - crc32.Size
	if end < headSize || binary.LittleEndian.Uint32(b[end:]) != crc32.ChecksumIEEE(b[:end]) {
		return errDamaged
	}
	loaded := NewTracker(Options{})
	loaded.models, loaded.last = t.models, math.Float64frombits(binary.LittleEndian.Uint64(b[1:]))
	for rest := bytes.NewBuffer(b[headSize:end]); rest.Len() > 0; {
		var saved savedSeries
		if binary.Read(rest, binary.LittleEndian, &saved) != nil || rest.Len() < int(saved.NameLength)+int(saved.RegionLength) {
			return errDamaged
		}
		name, region := string(rest.Next(int(saved.NameLength))), string(rest.Next(int(saved.RegionLength)))
		var s *series
		if saved.Namespace {
			s = loaded.seriesOf(loaded.namespaces, name, region)
		} else {
			s = loaded.topicSeries(name, region)
		}
		s.recent, s.usual, s.active, s.model = saved.Recent, saved.Usual, saved.Active, &Model{saved.Model}
	}
	*t = *loaded
	return nil
}
