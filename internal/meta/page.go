package meta

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// pageCount balances the keys that etcd must index at its start against the
	// bytes that one write costs. With a million rows a page has about four.
	pageCount   = 1 << 18
	pageVersion = 1
	// pagedSuffix ends the folder of a paged table. No escaped name has a comma.
	pagedSuffix = ",pages"
	// The salt keeps users from choosing names that fill one page.
	saltTable, saltKey = "salt", "pages"
)

// page is the rows whose keys hash alike. It is one value in etcd: a version, and
// then for each row its key, revision and value. A row that was written together
// with the page has revision 0 there.
type page struct {
	// revision is when the page was written, or when it was seen to be absent.
	revision int64
	// data is nil for an absent page.
	data []byte
}

type row struct {
	key, value []byte
	revision   int64
}

// written is the revision that a guard on the page names.
func (p page) written() int64 {
	if p.data == nil {
		return 0
	}
	return p.revision
}

func (p page) readRow(d *varint.Decoder) row {
	r := row{key: d.Blob(), revision: int64(d.Number()), value: d.Blob()}
	if r.revision == 0 {
		r.revision = p.revision
	}
	return r
}

func (p page) check() error {
	if len(p.data) == 0 || p.data[0] != pageVersion {
		return errors.New("it is not a page of a version that this build reads")
	}
	d := varint.Decoder{Rest: p.data[1:]}
	for len(d.Rest) > 0 {
		p.readRow(&d)
	}
	return d.Err
}

// rows is for a page that is absent or has been checked.
func (p page) rows() iter.Seq[row] {
	return func(yield func(row) bool) {
		d := varint.Decoder{Rest: p.data[min(1, len(p.data)):]}
		for len(d.Rest) > 0 && yield(p.readRow(&d)) {
		}
	}
}

// find returns a row of revision 0 if the page has none with the key.
func (p page) find(key string) row {
	for r := range p.rows() {
		if string(r.key) == key {
			return r
		}
	}
	return row{}
}

// appendRow adds to a page's data, which may be empty.
func appendRow[K string | []byte](data []byte, key K, revision int64, value []byte) []byte {
	if len(data) == 0 {
		data = append(data, pageVersion)
	}
	return varint.AppendBlob(varint.Append(varint.AppendBlob(data, key), uint64(revision)), value)
}

// salt decides which page a key is on.
type salt string

func (s *Store) readSalt(ctx context.Context) (salt, error) {
	salts := NewTable[salt](s, saltTable)
	for {
		item, err := salts.Fetch(ctx, saltKey)
		if !errors.Is(err, ErrNotFound) {
			return item.Value, err
		}
		if err := salts.Create(ctx, saltKey, salt(rand.Text()[:12])); err != nil && !errors.Is(err, ErrExists) {
			return "", err
		}
	}
}

func (s salt) pageOf(key string) uint32 {
	sum := sha256.Sum256(append(append(make([]byte, 0, 128), s...), key...))
	return binary.BigEndian.Uint32(sum[:]) % pageCount
}

func pageKey(prefix string, number uint32) string {
	return prefix + strconv.FormatUint(uint64(number), 16)
}

// place is where a guard or an operation finds its row in a paged table.
type place struct {
	table pageCache
	page  uint32
	row   string
}

// pageCache is what commits need of a PagedTable of any type.
type pageCache interface {
	// cached returns the latest that is known of a page.
	cached(number uint32) (page, error)
	// refetch reads a page from etcd, linearizably, and caches it.
	refetch(ctx context.Context, number uint32) (page, error)
}

func unreadableKey(key string, err error) error {
	return fmt.Errorf("metadata key %q cannot be read: %w", key, err)
}
