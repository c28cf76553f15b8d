// Package buckettest gives tests a bucket in memory, whose requests they can fail,
// delay and reorder.
package buckettest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
)

// Memory implements bucket.Bucket. Its copies share their objects.
type Memory struct {
	*contents
	// MinPart is the least size of a part but the last.
	MinPart int
	// Intercept, if set, runs in place of each request. do carries the request out, and
	// may be called late or never. op is the name of the method.
	Intercept func(op string, do func() error) error
}

type contents struct {
	mu      sync.Mutex
	objects map[string][]byte
	uploads map[bucket.Upload]map[string][]byte
	serial  int
}

// New returns an empty bucket.
func New() Memory {
	return Memory{contents: &contents{objects: map[string][]byte{}, uploads: map[bucket.Upload]map[string][]byte{}}, MinPart: bucket.MinPart}
}

// Objects returns a copy of the objects, by key.
func (m Memory) Objects() map[string][]byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	objects := maps.Clone(m.objects)
	for key, data := range objects {
		objects[key] = slices.Clone(data)
	}
	return objects
}

func (m Memory) request(ctx context.Context, op string, effect func() error) error {
	do := func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		return effect()
	}
	if err := ctx.Err(); err != nil {
		return err
	} else if m.Intercept != nil {
		return m.Intercept(op, do)
	}
	return do()
}

// Put implements bucket.Bucket.
func (m Memory) Put(ctx context.Context, key string, data []byte) error {
	data = slices.Clone(data)
	return m.request(ctx, "Put", func() error {
		m.objects[key] = data
		return nil
	})
}

// Get implements bucket.Bucket.
func (m Memory) Get(ctx context.Context, key string, from, size int64) (body io.ReadCloser, err error) {
	err = m.request(ctx, "Get", func() error {
		data, ok := m.objects[key]
		if !ok {
			return bucket.ErrNoObject
		} else if from+size > int64(len(data)) {
			return bucket.ErrShort
		}
		body = io.NopCloser(bytes.NewReader(data[from : from+size]))
		return nil
	})
	return body, err
}

// Delete implements bucket.Bucket.
func (m Memory) Delete(ctx context.Context, key string) error {
	return m.request(ctx, "Delete", func() error {
		delete(m.objects, key)
		return nil
	})
}

// List implements bucket.Bucket.
func (m Memory) List(ctx context.Context, prefix string, visit func(string, int64) bool) error {
	return m.request(ctx, "List", func() error {
		for _, key := range slices.Sorted(maps.Keys(m.objects)) {
			if strings.HasPrefix(key, prefix) && !visit(key, int64(len(m.objects[key]))) {
				break
			}
		}
		return nil
	})
}

// Begin implements bucket.Bucket.
func (m Memory) Begin(ctx context.Context, key string) (bucket.Upload, error) {
	u := bucket.Upload{Key: key}
	if err := m.request(ctx, "Begin", func() error {
		m.serial++
		u.ID = fmt.Sprint(m.serial)
		m.uploads[u] = map[string][]byte{}
		return nil
	}); err != nil {
		return bucket.Upload{}, err
	}
	return u, nil
}

// PutPart implements bucket.Bucket.
func (m Memory) PutPart(ctx context.Context, u bucket.Upload, number int, data []byte) (string, error) {
	tag, data := fmt.Sprint(number), slices.Clone(data)
	return tag, m.request(ctx, "PutPart", func() error {
		if m.uploads[u] == nil {
			return bucket.ErrNoObject
		}
		m.uploads[u][tag] = data
		return nil
	})
}

// Complete implements bucket.Bucket.
func (m Memory) Complete(ctx context.Context, u bucket.Upload, tags []string) error {
	return m.request(ctx, "Complete", func() error {
		if m.uploads[u] == nil {
			return bucket.ErrNoObject
		}
		var data []byte
		for i, tag := range tags {
			part, ok := m.uploads[u][tag]
			if !ok || i < len(tags)-1 && len(part) < m.MinPart || len(part) > len(m.uploads[u][tags[0]]) {
				return errors.Join(bucket.ErrRefused, fmt.Errorf("part %s is missing, too small or larger than the first", tag))
			}
			data = append(data, part...)
		}
		m.objects[u.Key] = data
		delete(m.uploads, u)
		return nil
	})
}

// Abort implements bucket.Bucket.
func (m Memory) Abort(ctx context.Context, u bucket.Upload) error {
	return m.request(ctx, "Abort", func() error {
		delete(m.uploads, u)
		return nil
	})
}

// Uploads implements bucket.Bucket.
func (m Memory) Uploads(ctx context.Context, prefix string) (uploads []bucket.Upload, err error) {
	err = m.request(ctx, "Uploads", func() error {
		for u := range m.uploads {
			if strings.HasPrefix(u.Key, prefix) {
				uploads = append(uploads, u)
			}
		}
		return nil
	})
	return uploads, err
}
