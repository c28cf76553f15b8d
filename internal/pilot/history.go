package pilot

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
)

const (
	saveEvery = 5 * time.Minute
	// saveTimeout bounds a save between rounds, and partingTimeout the one of a leader
	// that steps down.
	saveTimeout    = 20 * time.Second
	partingTimeout = 2 * time.Second
	// partBytes keeps a save from holding up the writes that topics wait for.
	partBytes = 64 << 10
)

// history keeps the forecaster's state in etcd. An edition is written part by part under
// the keys "TIME/INDEX", and its last part replaces the editions before it. So a crash
// leaves a whole one, and so do two leaders that write at once.
type history struct {
	store *meta.Store
	table *meta.Table[part]
	// editions are those that this node has seen.
	editions []string
	// current is when it was loaded or last saved; zero before it is loaded.
	current time.Time
}

type part struct {
	Data []byte `json:"data"`
	// Of is the number of parts in the edition.
	Of int `json:"of"`
}

func newHistory(store *meta.Store) history {
	return history{store: store, table: meta.NewTable[part](store, "forecasts")}
}

// load returns the latest whole edition, or nil.
func (h *history) load(ctx context.Context) (whole []byte, err error) {
	items, err := h.table.Scan(ctx, "")
	if err != nil {
		return nil, err
	}
	var data []byte
	var parts int
	h.editions, h.current = nil, time.Now()
	for _, item := range items {
		if edition, _, _ := strings.Cut(item.Key, "/"); !slices.Contains(h.editions, edition) {
			h.editions, data, parts = append(h.editions, edition), nil, 0
		}
		if data, parts = append(data, item.Value.Data...), parts+1; parts == item.Value.Of {
			whole = data
		}
	}
	return whole, nil
}

func (h *history) save(ctx context.Context, data []byte) error {
	// Loading finds what other leaders have left.
	if _, err := h.load(ctx); err != nil {
		return err
	}
	edition, parts := fmt.Sprintf("%016x", time.Now().UnixNano()), slices.Collect(slices.Chunk(data, partBytes))
	var first int64
	for i, data := range parts {
		ops := []meta.Op{h.table.Put(fmt.Sprintf("%s/%06d", edition, i), part{data, len(parts)})}
		var guards []meta.Guard
		if i == len(parts)-1 {
			for _, old := range h.editions {
				ops = append(ops, h.table.RemovePrefix(old+"/"))
			}
		}
		if i > 0 {
			// If another leader has removed the first part, this edition cannot be whole.
			guards = append(guards, h.table.At(edition+"/000000", first))
		}
		revision, err := h.store.Commit(ctx, guards, ops...)
		if err != nil {
			return err
		} else if i == 0 {
			first = revision
		}
	}
	return nil
}

// remember loads the history once, and then saves it from time to time.
func (h *helm) remember(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	if !h.history.current.IsZero() {
		if time.Since(h.history.current) >= saveEvery {
			h.save(ctx)
		}
		return
	}
	if !h.Meta.Available() {
		return
	}
	ctx, stop := h.Meta.WhileAvailable(ctx)
	defer stop()
	data, err := h.history.load(ctx)
	if err != nil {
		h.Logger.Debug("the history of demand will be loaded in a later round", "error", err)
	} else if data != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		if err := h.tracker.UnmarshalBinary(data); err != nil {
			h.Logger.Warn("the history of demand cannot be read, so forecasts start afresh", "error", err)
		}
	}
}

// save writes the history, unless that would replace one that was never loaded.
func (h *helm) save(ctx context.Context) {
	if h.history.current.IsZero() || !h.Meta.Available() || h.tracker.Status().Models == 0 {
		return
	}
	ctx, stop := h.Meta.WhileAvailable(ctx)
	defer stop()
	data, err := h.tracker.MarshalBinary()
	if err == nil {
		err = h.history.save(ctx, data)
	}
	if err != nil {
		h.Logger.Debug("the history of demand was not saved", "error", err)
	}
}
