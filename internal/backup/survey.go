package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// surveyService takes an index into a store's inventory. It answers with the store's id,
// the inventory's length, and a page of it from there: log, epoch, counter, first, end,
// bytes, confirmed and fence, as uvarints.
const (
	surveyService = "restore.survey/1"
	surveyPage    = 4096
)

// ServeSurveys offers a store's inventory. Nothing may be writing to the store.
func ServeSurveys(endpoint *transport.Endpoint, local *store.Store) (stop func()) {
	inventory := sync.OnceValues(local.Inventory)
	return endpoint.Register(surveyService, transport.Service{Accept: transport.Calls(func(_ context.Context, _ *transport.Session, request []byte) ([]byte, error) {
		all, err := inventory()
		if err != nil {
			return nil, err
		}
		return answerSurvey(local.ID(), all, request)
	})})
}

func answerSurvey(id segment.StoreID, all []store.Inventoried, request []byte) ([]byte, error) {
	d := varint.Decoder{Rest: request}
	from := min(d.Number(), uint64(len(all)))
	answer := varint.Append(varint.AppendBlob(nil, id), uint64(len(all)))
	for _, h := range all[from:min(from+surveyPage, uint64(len(all)))] {
		answer = varint.Append(answer, uint64(h.ID.Log), uint64(h.ID.Epoch), uint64(h.ID.Counter), h.First, h.End, uint64(h.Bytes), h.Confirmed, uint64(h.Fence))
	}
	return answer, d.Err
}

// readSurvey is the inverse of answerSurvey.
func readSurvey(answer []byte) (id segment.StoreID, total uint64, page []store.Inventoried, _ error) {
	d := varint.Decoder{Rest: answer}
	id, total = segment.StoreID(d.Blob()), d.Number()
	for len(d.Rest) > 0 && d.Err == nil {
		var h store.Inventoried
		h.ID = segment.ID{Log: segment.LogID(d.Number()), Epoch: uint32(d.Number()), Counter: uint32(d.Number())}
		h.First, h.End, h.Bytes, h.Confirmed, h.Fence = d.Number(), d.Number(), int64(d.Number()), d.Number(), uint32(d.Number())
		page = append(page, h)
	}
	return id, total, page, d.Err
}

// holding is one store's copy of a segment.
type holding struct {
	store.Inventoried
	on log.Member
}

func (r *reconciler) inventoryOf(ctx context.Context, m netmap.Member) (all []store.Inventoried, _ error) {
	if m.Name == r.Node {
		return r.Store.Inventory()
	}
	for {
		answer, err := r.Nodes.CallNamed(ctx, m.Name, surveyService, transport.Bulk, varint.Append(nil, uint64(len(all))))
		if err != nil {
			return nil, err
		}
		id, total, page, err := readSurvey(answer)
		switch all = append(all, page...); {
		case err != nil:
			return nil, err
		case id != m.Store:
			return nil, fmt.Errorf("it has store %s, not %s", id, m.Store)
		case uint64(len(all)) >= total:
			return all, nil
		case len(page) == 0:
			return nil, fmt.Errorf("its inventory ends after %d of %d segments", len(all), total)
		}
	}
}

// survey returns what all members' stores hold, or an error that names those missing.
func (r *reconciler) survey(ctx context.Context) (map[segment.LogID][]holding, error) {
	members, err := r.Members.Scan(ctx, "")
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	var missing []string
	held := map[segment.LogID][]holding{}
	for _, item := range members {
		m := item.Value
		if m.Store == "" {
			continue
		}
		asking.Go(func() {
			all, err := r.inventoryOf(ctx, m)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				r.Logger.Debug("a store cannot be surveyed", "node", m.Name, "error", err)
				missing = append(missing, m.Name)
			}
			for _, h := range all {
				held[h.ID.Log] = append(held[h.ID.Log], holding{h, log.Member{Store: m.Store, Region: m.Region}})
			}
		})
	}
	asking.Wait()
	if slices.Sort(missing); len(missing) > 0 {
		return nil, fmt.Errorf("waiting for %s", strings.Join(missing, ", "))
	}
	return held, nil
}
