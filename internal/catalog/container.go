package catalog

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/meta"
)

// container is a tenant or a namespace: something that may be deleted only
// while it holds nothing. A child is created under a guard on its container's
// revision, and not while Deleting is set, so none can slip in between the
// check for emptiness and the delete.
type container[T any] struct {
	Settings T    `json:"settings"`
	Deleting bool `json:"deleting,omitempty"`
	// Implied is set if a link made it. It may then be created once more, as
	// people do who set up each of their clusters alike.
	Implied bool `json:"implied,omitempty"`
}

func missing(notFound error, key string) error { return fmt.Errorf("%w: %s", notFound, key) }

func settings[T any](table *meta.CachedTable[container[T]], key string, notFound error) (T, error) {
	item, ok := table.Get(key)
	if !ok {
		return item.Value.Settings, missing(notFound, key)
	}
	return item.Value.Settings, nil
}

func change[T any](ctx context.Context, table *meta.CachedTable[container[T]], key string, notFound error, edit func(*container[T]) error) error {
	_, err := table.Update(ctx, key, func(c *container[T], exists bool) error {
		if !exists {
			return missing(notFound, key)
		}
		return edit(c)
	})
	return err
}

// claim edits a container that is Implied, and otherwise returns exists.
func claim[T any](ctx context.Context, table *meta.CachedTable[container[T]], key string, exists error, edit func(*T) error) error {
	return change(ctx, table, key, exists, func(c *container[T]) error {
		if !c.Implied {
			return exists
		}
		c.Implied = false
		return edit(&c.Settings)
	})
}

// createIn adds a child to a container.
func createIn[P, C any](ctx context.Context, store *meta.Store, parents *meta.CachedTable[container[P]], parent string, notFound error,
	children cachedTable[C], key string, child C,
) error {
	item, err := find(ctx, parents, parent)
	for ; err == nil; item, err = fetch(ctx, parents, parent) {
		if item.Revision == 0 || item.Value.Deleting {
			return missing(notFound, parent)
		}
		guards := []meta.Guard{parents.At(parent, item.Revision), children.At(key, 0)}
		if _, err := store.Commit(ctx, guards, children.Put(key, child)); !errors.Is(err, meta.ErrConflict) {
			return err
		}
		if existing, err := fetch(ctx, children, key); err != nil {
			return err
		} else if existing.Revision != 0 {
			return fmt.Errorf("%s %w", key, ErrExists)
		}
	}
	return err
}

// deleteIfEmpty removes a container that has no children.
func deleteIfEmpty[P, C any](ctx context.Context, store *meta.Store, parents *meta.CachedTable[container[P]], key string, notFound error,
	children cachedTable[C], also ...meta.Op,
) error {
	mark := func(deleting bool) error {
		return change(ctx, parents, key, notFound, func(c *container[P]) error {
			c.Deleting = deleting
			return nil
		})
	}
	for {
		item, err := fetch(ctx, parents, key)
		if err != nil {
			return err
		} else if item.Revision == 0 {
			return missing(notFound, key)
		}
		held, err := children.Scan(ctx, key+"/")
		switch {
		case err != nil:
			return err
		case len(held) > 0:
			err = fmt.Errorf("%s is %w: it holds %s", key, ErrNotEmpty, held[0].Key)
			if item.Value.Deleting {
				err = errors.Join(err, mark(false))
			}
			return err
		case !item.Value.Deleting:
			if err := mark(true); err != nil {
				return err
			}
		default:
			_, err = store.Commit(ctx, []meta.Guard{parents.At(key, item.Revision)}, append(also, parents.Remove(key))...)
			if !errors.Is(err, meta.ErrConflict) {
				return err
			}
		}
	}
}

// purge closes a container to new children, removes those that it has, and then
// the container itself.
func purge[P, C any](ctx context.Context, parents *meta.CachedTable[container[P]], key string, notFound error,
	children cachedTable[C], removeChild func(key string) error, remove func() error,
) error {
	err := change(ctx, parents, key, notFound, func(c *container[P]) error {
		c.Deleting = true
		return nil
	})
	if err != nil {
		return err
	}
	held, err := children.Scan(ctx, key+"/")
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(32)
	for _, child := range held {
		group.Go(func() error { return removeChild(child.Key) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return remove()
}
