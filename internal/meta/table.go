package meta

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

// Item is a key with its value. Values are shared: treat them as immutable.
type Item[T any] struct {
	Key   string
	Value T
	// Revision is when the key was last written; 0 if it is absent.
	Revision int64
}

// Table holds values of one type as JSON. Keys are any bytes.
type Table[T any] struct {
	store  *Store
	name   string
	prefix string
	codec  Codec[T]
	// locate is nil unless the table is paged.
	locate func(key string) place
}

// Codec gives some of a table's values a form that is smaller than JSON, and
// quicker to read. That form starts with a version, a byte below the tab.
type Codec[T any] struct {
	// Compact returns nil for a value that is to be stored as JSON.
	Compact func(T) []byte
	Parse   func([]byte) (T, error)
}

// NewTable returns the table of that name, without a cache.
func NewTable[T any](s *Store, name string) *Table[T] {
	return &Table[T]{store: s, name: name, prefix: s.root + "tables/" + url.PathEscape(name) + "/"}
}

// address returns the key in etcd that holds a key of the table.
func (t *Table[T]) address(key string) (string, place) {
	if t.locate == nil {
		return t.prefix + key, place{}
	}
	at := t.locate(key)
	return pageKey(t.prefix, at.page), at
}

// Put is the operation that sets key to value as it is now.
func (t *Table[T]) Put(key string, value T) Op {
	op := t.Remove(key)
	if op.kind = opPut; t.codec.Compact != nil {
		op.value = t.codec.Compact(value)
	}
	if op.value == nil {
		var err error
		if op.value, err = json.Marshal(new(value)); err != nil {
			op.err = fmt.Errorf("encode %s %q: %w", t.name, key, err)
		}
	}
	return op
}

// Remove is the operation that removes key, if it is there.
func (t *Table[T]) Remove(key string) Op {
	full, at := t.address(key)
	return Op{kind: opRemove, table: t.prefix, key: full, at: at}
}

// RemovePrefix is the operation that removes all keys that start with prefix.
func (t *Table[T]) RemovePrefix(prefix string) Op {
	op := Op{kind: opRemovePrefix, table: t.prefix, key: t.prefix + prefix}
	if t.locate != nil {
		op.err = fmt.Errorf("the rows of %s are in no order, and cannot be removed by prefix", t.name)
	}
	return op
}

// At is the guard that key was last written at revision, or for 0, is absent.
func (t *Table[T]) At(key string, revision int64) Guard {
	full, at := t.address(key)
	return Guard{key: full, revision: revision, at: at}
}

// Fetch reads key from etcd, linearizably. It returns ErrNotFound, with an Item
// of revision 0, if the key is absent.
func (t *Table[T]) Fetch(ctx context.Context, key string) (Item[T], error) {
	found := change{key: t.prefix + key}
	var err error
	if t.locate == nil {
		found, err = t.fetch(ctx, found.key)
	} else {
		at := t.locate(key)
		var p page
		p, err = at.table.refetch(ctx, at.page)
		if r := p.find(key); r.revision != 0 {
			found.kind, found.value, found.revision = opPut, r.value, r.revision
		}
	}
	if err != nil {
		return Item[T]{Key: key}, err
	} else if found.kind != opPut {
		return Item[T]{Key: key}, fmt.Errorf("%s %q: %w", t.name, key, ErrNotFound)
	}
	return t.decode(found)
}

// fetch reads a key of etcd, and gives it to the caches.
func (t *Table[T]) fetch(ctx context.Context, key string) (change, error) {
	answer, err := t.store.read(ctx, &pb.RangeRequest{Key: []byte(key)}, 0)
	if err != nil {
		return change{}, err
	}
	found := change{kind: opRemove, key: key, revision: answer.Header.Revision}
	if len(answer.Kvs) > 0 {
		found = stored(answer.Kvs[0])
	}
	t.store.updateCaches(t.prefix, []change{found})
	return found, nil
}

// Scan reads all keys that start with prefix, linearizably and in key order.
func (t *Table[T]) Scan(ctx context.Context, prefix string) ([]Item[T], error) {
	found, _, err := t.store.scan(ctx, t.prefix+prefix)
	if err != nil {
		return nil, err
	}
	items := make([]Item[T], len(found))
	for i, kv := range found {
		if items[i], err = t.decode(stored(kv)); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// Create sets a key that is absent, or returns ErrExists.
func (t *Table[T]) Create(ctx context.Context, key string, value T) error {
	_, err := t.store.Commit(ctx, []Guard{t.At(key, 0)}, t.Put(key, value))
	if !errors.Is(err, ErrConflict) {
		return err
	}
	// Whoever is told that the key exists expects to find it in the cache.
	if len(t.store.cachesOf(t.prefix)) > 0 {
		if _, err := t.Fetch(ctx, key); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return fmt.Errorf("%s %q: %w", t.name, key, ErrExists)
}

// Update lets modify change a private copy of the value, or the zero value if
// the key is absent, and writes the result. If the key changed meanwhile it
// starts over. An error from modify is returned as it is, and nothing is written.
func (t *Table[T]) Update(ctx context.Context, key string, modify func(v *T, exists bool) error) (T, error) {
	var none T
	for spread := time.Millisecond; ; spread = min(2*spread, retryInterval) {
		item, err := t.Fetch(ctx, key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return none, err
		}
		if err := modify(&item.Value, item.Revision != 0); err != nil {
			return none, err
		}
		_, err = t.store.Commit(ctx, []Guard{t.At(key, item.Revision)}, t.Put(key, item.Value))
		if err == nil {
			return item.Value, nil
		}
		if !errors.Is(err, ErrConflict) {
			return none, err
		}
		alarm.Sleep(ctx, rand.N(spread))
	}
}

// Delete removes key. It is no error if the key is absent.
func (t *Table[T]) Delete(ctx context.Context, key string) error {
	_, err := t.store.Commit(ctx, nil, t.Remove(key))
	return err
}

func (t *Table[T]) decode(c change) (Item[T], error) {
	key := c.key[len(t.prefix):]
	value, err := t.parse(c.value)
	if err != nil {
		return Item[T]{Key: key}, unreadableKey(c.key, err)
	}
	return Item[T]{key, value, c.revision}, nil
}

func (t *Table[T]) isCompact(data []byte) bool {
	return t.codec.Parse != nil && len(data) > 0 && data[0] < '\t'
}

func (t *Table[T]) parse(data []byte) (T, error) {
	if t.isCompact(data) {
		return t.codec.Parse(data)
	}
	value := new(T)
	err := json.Unmarshal(data, value)
	return *value, err
}
