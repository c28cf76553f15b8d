package meta

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
)

const (
	tablesFolder = "tables/"
	// serialTable and serialKey hold what Serial adds to the revision.
	serialTable, serialKey = "serial", "base"
	loadConcurrency        = 256
)

// Snapshot is all tables at one moment.
type Snapshot struct {
	// Format is the version of the layout, and Serial the Store's at that moment.
	Format  int     `json:"format"`
	Serial  int64   `json:"serial"`
	Entries []Entry `json:"-"`
}

// Entry is one key of a table, as TABLE/KEY, with its value.
type Entry struct {
	Key   string
	Value []byte
}

func rootOf(cluster string, generation uint64) string {
	if generation == 0 {
		return "/longhaul/" + url.PathEscape(cluster) + "/"
	}
	return fmt.Sprintf("/longhaul/%s,%d/", url.PathEscape(cluster), generation)
}

// Serial rises with the revision, and goes on rising when the metadata is restored
// into an etcd whose revision starts again.
func (s *Store) Serial() int64 { return s.SerialAt(s.Revision()) }

// SerialAt is what Serial was at a revision.
func (s *Store) SerialAt(revision int64) int64 { return s.base.Load() + revision }

// RaiseSerial takes Serial above a number, here and in Stores that connect later.
func (s *Store) RaiseSerial(ctx context.Context, above int64) error {
	base, err := NewTable[int64](s, serialTable).Update(ctx, serialKey, func(base *int64, _ bool) error {
		*base = max(*base, above)
		return nil
	})
	if err == nil {
		s.base.Store(base)
	}
	return err
}

func (s *Store) readSerial(ctx context.Context) error {
	item, err := NewTable[int64](s, serialTable).Fetch(ctx, serialKey)
	if s.base.Store(item.Value); errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Snapshot reads all tables as of one revision, linearizably.
func (s *Store) Snapshot(ctx context.Context) (Snapshot, error) {
	found, revision, err := s.scan(ctx, s.root+tablesFolder)
	if err != nil {
		return Snapshot{}, err
	}
	return snapshotOf(s.root, found, revision)
}

func snapshotOf(root string, found []*mvccpb.KeyValue, revision int64) (Snapshot, error) {
	snapshot := Snapshot{Format: formatVersion, Serial: revision}
	for _, kv := range found {
		var err error
		switch key := string(kv.Key[len(root):]); {
		case key == "format":
			snapshot.Format, err = strconv.Atoi(string(kv.Value))
		case key == tablesFolder+serialTable+"/"+serialKey:
			var base int64
			err = json.Unmarshal(kv.Value, &base)
			snapshot.Serial += base
		case strings.HasPrefix(key, tablesFolder+joinersTable+"/"), strings.HasPrefix(key, tablesFolder+saltTable+"/"):
		case strings.HasPrefix(key, tablesFolder):
			snapshot.Entries, err = appendEntries(snapshot.Entries, key[len(tablesFolder):], kv.Value)
		}
		if err != nil {
			return Snapshot{}, unreadableKey(string(kv.Key), err)
		}
	}
	return snapshot, nil
}

// appendEntries takes a page apart, because the revisions in it mean nothing to another etcd.
func appendEntries(entries []Entry, key string, value []byte) ([]Entry, error) {
	table, _, _ := strings.Cut(key, "/")
	if !strings.HasSuffix(table, pagedSuffix) {
		return append(entries, Entry{key, value}), nil
	}
	p := page{data: value}
	if err := p.check(); err != nil {
		return nil, err
	}
	for r := range p.rows() {
		entries = append(entries, Entry{table + "/" + string(r.key), r.value})
	}
	return entries, nil
}

// Values decodes one table of a snapshot.
func Values[T any](s Snapshot, table string) (values []T, err error) {
	prefix := url.PathEscape(table) + "/"
	for _, e := range s.Entries {
		if strings.HasPrefix(e.Key, prefix) {
			values = append(values, *new(T))
			if err := json.Unmarshal(e.Value, &values[len(values)-1]); err != nil {
				return nil, unreadableKey(e.Key, err)
			}
		}
	}
	return values, nil
}

// Load writes a snapshot's entries, in many commits. It is for a generation that no
// node uses yet. progress is called for each entry, from any goroutine.
func (s *Store) Load(ctx context.Context, snapshot Snapshot, progress func()) error {
	if snapshot.Format > formatVersion {
		return fmt.Errorf("the metadata has format %d and this build reads up to %d: run a newer longhaul", snapshot.Format, formatVersion)
	}
	salt, err := s.readSalt(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(loadConcurrency)
	put := func(key string, value []byte, entries int) {
		table, _, _ := strings.Cut(key, "/")
		group.Go(func() error {
			_, err := s.Commit(ctx, nil, Op{kind: opPut, table: s.root + tablesFolder + table + "/", key: s.root + tablesFolder + key, value: value})
			for range entries {
				progress()
			}
			return err
		})
	}
	pages, rows := map[string][]byte{}, map[string]int{}
	for _, e := range snapshot.Entries {
		if table, row, _ := strings.Cut(e.Key, "/"); strings.HasSuffix(table, pagedSuffix) {
			key := pageKey(table+"/", salt.pageOf(row))
			pages[key], rows[key] = appendRow(pages[key], row, 0, e.Value), rows[key]+1
		} else {
			put(e.Key, e.Value, 1)
		}
	}
	for key, data := range pages {
		put(key, data, rows[key])
	}
	return group.Wait()
}

// ReadEmbedded returns what a stopped member had applied, and changes none of its
// files. That is a state which the cluster was in, though maybe not its last.
func ReadEmbedded(dir, cluster string, generation uint64) (snapshot Snapshot, err error) {
	path := datadir.ToBackendFileName(dir)
	defer func() {
		if cause := recover(); cause != nil { // That is how bolt reports some damage.
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = fmt.Errorf("cannot read etcd's data in %s: %w", path, err)
		}
	}()
	if _, err := os.Stat(path); err != nil {
		return Snapshot{}, err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return Snapshot{}, err
	}
	defer func() { _ = db.Close() }() // Nothing was written.
	root, latest := rootOf(cluster, generation), map[string]*mvccpb.KeyValue{}
	var revision int64
	if err := db.View(func(tx *bolt.Tx) error {
		// This bucket has every change that was not compacted, under its revision.
		return tx.Bucket(schema.Key.Name()).ForEach(func(at, value []byte) error {
			kv := new(mvccpb.KeyValue)
			if err := proto.Unmarshal(value, kv); err != nil {
				return err
			}
			revision = int64(binary.BigEndian.Uint64(at))
			if key := string(kv.Key); mvcc.IsTombstone(at) {
				delete(latest, key)
			} else if strings.HasPrefix(key, root) {
				latest[key] = kv
			}
			return nil
		})
	}); err != nil {
		return Snapshot{}, err
	}
	return snapshotOf(root, slices.Collect(maps.Values(latest)), revision)
}
