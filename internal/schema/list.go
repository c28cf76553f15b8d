package schema

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// head is a topic's entry in the table "schemas".
type head struct {
	Next     int64  `json:"next"`
	Versions []stub `json:"versions,omitempty"`
	// Deleted has the fingerprints of deleted versions, if the topic is copied, so that
	// links do not bring them back unless a message needs one.
	Deleted [][]byte `json:"deleted,omitempty"`
}

// stub is a version without its definition.
type stub struct {
	Number      int64  `json:"number"`
	ID          uint64 `json:"id,string"`
	Type        Type   `json:"type"`
	Fingerprint []byte `json:"fingerprint"`
	Size        int    `json:"size"`
	Time        int64  `json:"time"`
}

// list is a head as it was read.
type list struct {
	head
	// topic is whose schemas these are, and shadow the shadow topic that was asked about, if any.
	topic, shadow names.Topic
	key           string
	revision      int64
}

func (l list) bodyKey(s stub) string { return fmt.Sprintf("%s%016x", l.key, s.ID) }

// find returns the number of a schema, or -1.
func (l list) find(p *parsed) int64 {
	for _, s := range l.Versions {
		if bytes.Equal(s.Fingerprint, p.fingerprint) {
			return s.Number
		}
	}
	return -1
}

// typed leaves out the versions that are raw bytes, which constrain nothing.
func (l list) typed() []stub {
	return slices.DeleteFunc(slices.Clone(l.Versions), func(s stub) bool { return s.Type == None })
}

func (h head) bytes() (size int) {
	for _, s := range h.Versions {
		size += s.Size
	}
	return size
}

func (l list) checkWritable() error {
	if l.shadow != "" {
		return fmt.Errorf("%s %w, which has the schemas of %s", l.shadow, catalog.ErrShadow, l.topic)
	}
	return nil
}

// with runs use on a topic's current list, and again if that changed meanwhile.
func (r *Registry) with(ctx context.Context, name names.Topic, use func(list) error) error {
	for {
		l, err := r.read(ctx, name)
		if err == nil {
			err = use(l)
		}
		if !errors.Is(err, meta.ErrConflict) {
			return err
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

func (r *Registry) read(ctx context.Context, name names.Topic) (l list, err error) {
	prompt, cancel := r.store.WhileAvailable(ctx)
	defer cancel()
	l.topic, _ = name.SplitPartition()
	// A topic that the cache does not show as an ordinary one may be a shadow topic.
	if d := r.catalog.Whole(name); d.Source != "" || d.Log == 0 && d.Partitions == 0 {
		err = r.catalog.Refresh(prompt, name)
	}
	if shadow, ok := r.catalog.ShadowTopic(l.topic); ok {
		if err := shadow.Check(); err != nil {
			return l, err
		}
		l.topic, l.shadow = shadow.Source, l.topic
	}
	l.key = l.topic.Path() + "/"
	if err == nil {
		_, err = r.heads.Fetch(prompt, l.key) // It updates the cache.
	}
	item, cached := r.heads.Get(l.key)
	l.head, l.revision = item.Value, item.Revision
	if errors.Is(err, meta.ErrNotFound) || errors.Is(err, meta.ErrUnavailable) && cached && ctx.Err() == nil {
		err = nil
	}
	return l, err
}

// load returns some of a list's versions in full.
func (r *Registry) load(ctx context.Context, l list, stubs []stub) ([]Version, error) {
	versions := make([]Version, len(stubs))
	var group errgroup.Group
	group.SetLimit(64)
	for i, s := range stubs {
		body, cached := r.cache.get(s.ID)
		if versions[i] = (Version{s.Number, s.Time, body}); cached {
			continue
		}
		group.Go(func() error {
			item, err := r.bodies.Fetch(ctx, l.bodyKey(s))
			if errors.Is(err, meta.ErrNotFound) {
				return meta.ErrConflict // The versions were deleted after the head was read.
			} else if err == nil {
				versions[i].Schema = item.Value
				r.cache.put(s.ID, item.Value, s.Size)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return versions, nil
}

const (
	cacheBytes = 32 << 20
	// bodyOverhead and propertyOverhead are what maps cost beyond the text.
	bodyOverhead, propertyOverhead = 256, 64
)

// bodyCache holds definitions by id. When its newer half is full it drops the older.
type bodyCache struct {
	mu           sync.Mutex
	newer, older map[uint64]Schema
	bytes        int // in newer
}

func (c *bodyCache) get(id uint64) (Schema, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, ok := c.newer[id]
	if !ok {
		s, ok = c.older[id]
	}
	return s, ok
}

func (c *bodyCache) put(id uint64, s Schema, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size += bodyOverhead + propertyOverhead*len(s.Properties)
	if c.bytes += size; c.bytes > cacheBytes/2 || c.newer == nil {
		c.newer, c.older, c.bytes = map[uint64]Schema{}, c.newer, size
	}
	c.newer[id] = s
}
