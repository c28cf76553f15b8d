package store

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const (
	formatVersion  = 1
	identityFormat = "longhaul store %d\n%s %08x\n"
)

// dataFile is what the store remembers of one data file.
type dataFile struct {
	number uint32
	size   int64 // of its batches
	live   int64 // bytes of records that have not been dropped
	pinned bool  // it has unreadable records, which a rebuild must find again
	erase  bool  // it has records that must not stay on the disk
	// Not saved:
	unmoved bool // begun since Open, and collection has not touched it
	dropped bool // it has lost records to a drop
	stuck   bool // collection met rot in it, and nothing in it was dropped since
	retired bool // its live records are elsewhere; readers pass it over
}

// fileList is sorted by number. The last file is the one being written.
type fileList []dataFile

func (l fileList) search(number uint32) (int, bool) {
	return slices.BinarySearchFunc(l, number, func(f dataFile, n uint32) int { return cmp.Compare(f.number, n) })
}

func (l fileList) find(number uint32) *dataFile {
	if i, ok := l.search(number); ok {
		return &l[i]
	}
	return nil
}

func (l fileList) readable(number uint32) bool {
	f := l.find(number)
	return f != nil && !f.retired
}

func (l fileList) last() *dataFile { return &l[len(l)-1] }

// count returns how many files are numbered from low to high inclusive.
func (l fileList) count(low, high uint32) int {
	from, _ := l.search(low)
	to, _ := l.search(high + 1)
	return max(to-from, 0)
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Store) dataPath(number uint32) string { return s.path(fmt.Sprintf("%010d.data", number)) }

func (s *Store) listData() ([]uint32, error) {
	names, err := s.fs.List(s.dir)
	var numbers []uint32
	for _, name := range names {
		digits, ok := strings.CutSuffix(name, ".data")
		if n, err := strconv.ParseUint(digits, 10, 32); ok && err == nil && len(digits) == 10 && n > 0 {
			numbers = append(numbers, uint32(n))
		}
	}
	return numbers, err
}

// createData durably makes an empty data file.
func (s *Store) createData(number uint32) (vfs.File, error) {
	f, err := s.fs.Open(s.dataPath(number), vfs.Create|vfs.Direct)
	if err != nil {
		return nil, err
	}
	if err := s.fs.SyncDir(s.dir); err != nil {
		// Not wrapped: a failed sync is final even if a full disk caused it.
		return nil, errors.Join(errors.New(err.Error()), f.Close())
	}
	return f, nil
}

// identify reads the directory's identity, or gives a new directory one.
func (s *Store) identify() error {
	numbers, err := s.listData()
	if err != nil {
		return err
	}
	text, err := vfs.ReadFile(s.fs, s.path("identity"))
	if errors.Is(err, fs.ErrNotExist) {
		return s.initialize(numbers)
	} else if err != nil {
		return err
	}
	var version int
	_, err = fmt.Sscanf(string(text), identityFormat, &version, &s.id, &s.seed)
	switch {
	case version > formatVersion:
		return fmt.Errorf("it has format %d, and this version of Longhaul reads format %d", version, formatVersion)
	case err != nil || version != formatVersion || s.seed != seedOf(s.id):
		return fmt.Errorf("%w: its identity file is unreadable", segment.ErrDamaged)
	case len(numbers) == 0:
		return fmt.Errorf("%w: its data files are gone; remove the directory to start a new store", segment.ErrDamaged)
	}
	return nil
}

// initialize makes the first data file and then the identity, so that an
// identity without data always means loss.
func (s *Store) initialize(numbers []uint32) error {
	for _, number := range numbers {
		f, err := s.fs.Open(s.dataPath(number), 0)
		if err != nil {
			return err
		}
		size, err := f.Size()
		if err = errors.Join(err, f.Close()); err != nil {
			return err
		}
		if number > 1 || size > 0 {
			return fmt.Errorf("%w: it has data files but no identity file", segment.ErrDamaged)
		}
	}
	f, err := s.createData(1)
	if err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	var random [16]byte
	rand.Read(random[:])
	s.id = segment.StoreID(hex.EncodeToString(random[:]))
	s.seed = seedOf(s.id)
	return vfs.ReplaceFile(s.fs, s.path("identity"), fmt.Appendf(nil, identityFormat, formatVersion, s.id, s.seed))
}
