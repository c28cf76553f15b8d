package pulsar

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// maxWatchers and maxWatchedBytes, of names, bound one connection's watchers.
	maxWatchers     = 1000
	maxWatchedBytes = 32 << 20
	// maxChanges is how many changed topics are noted. Beyond it every watcher looks.
	maxChanges = 256
	// watchPause is the least time between two rounds of updates.
	watchPause = 20 * time.Millisecond
)

// watchState holds a connection's topic watchers. From the first of them on, one
// goroutine compares what each was last told with the catalog after a change.
type watchState struct {
	// mu is held while a list is made and sent, which keeps answers in order.
	mu    sync.Mutex
	byID  map[uint64]*watcher
	bytes int
	// changes takes the names of changed topics, and overflow a token when it is full.
	changes  chan names.Topic
	overflow chan struct{}
}

type watcher struct {
	filter topicFilter
	told   topicList
}

func (c *conn) watchTopics(r *pb.WatchTopics, _ int) {
	if err := c.addWatcher(r); err != nil {
		c.refuse(r.GetRequestId(), err)
	}
}

func (c *conn) addWatcher(r *pb.WatchTopics) error {
	ns, err := names.ParseNamespace(r.GetNamespace())
	if err != nil {
		return err
	}
	filter := topicFilter{ns: ns, domain: names.Persistent}
	if filter.pattern, err = compilePattern(r.GetPattern()); err != nil {
		return err
	}
	s := &c.watchers
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		c.startWatching()
	}
	if s.remove(r.GetWatcherId()); len(s.byID) >= maxWatchers {
		return fmt.Errorf("%w: one connection may have %d topic watchers", errNotAllowed, maxWatchers)
	}
	w := &watcher{filter: filter}
	if err := c.relist(w); err != nil {
		return err
	}
	s.byID[r.GetWatcherId()] = w
	answer := &pb.WatchTopicsSuccess{RequestId: r.RequestId, WatcherId: r.WatcherId, Hash: &w.told.hash}
	if w.told.hash != r.GetHash() {
		answer.Topics = w.told.names
	}
	c.reply(&pb.Command{Type: pb.Command_WATCH_TOPIC_LIST_SUCCESS.Enum(), WatchTopicsSuccess: answer})
	return nil
}

func (c *conn) closeWatcher(r *pb.WatchTopicsClose) {
	c.watchers.mu.Lock()
	defer c.watchers.mu.Unlock()
	c.watchers.remove(r.GetWatcherId())
	c.succeed(r.GetRequestId())
}

func (s *watchState) remove(id uint64) {
	if w := s.byID[id]; w != nil {
		s.bytes -= w.told.bytes
		delete(s.byID, id)
	}
}

// relist brings a watcher's list up to date.
func (c *conn) relist(w *watcher) error {
	list, err := c.topicsMatching(w.filter)
	if err != nil {
		return err
	}
	bytes := c.watchers.bytes + list.bytes - w.told.bytes
	if bytes > maxWatchedBytes {
		return fmt.Errorf("%w: the topic watchers of one connection may match %d MiB of names", errNotAllowed, maxWatchedBytes>>20)
	}
	c.watchers.bytes, w.told = bytes, list
	return nil
}

func (c *conn) startWatching() {
	s := &c.watchers
	s.byID, s.changes, s.overflow = map[uint64]*watcher{}, make(chan names.Topic, maxChanges), make(chan struct{}, 1)
	stop := c.server.options.Catalog.WatchTopics(func(name names.Topic) {
		select {
		case s.changes <- name:
		default:
			alarm.Wake(s.overflow)
		}
	})
	c.server.running.Go(func() {
		defer stop()
		// A client whose watcher cannot go on connects again, and is then told why.
		c.close(c.followTopics())
	})
}

func (c *conn) followTopics() error {
	s := &c.watchers
	for {
		var changed []names.Topic
		select {
		case <-c.ctx.Done():
			return nil
		case <-s.overflow:
		case first := <-s.changes:
			changed = append(changed, first)
			for range len(s.changes) {
				changed = append(changed, <-s.changes)
			}
		}
		started := time.Now()
		if err := c.updateWatchers(changed); err != nil {
			return err
		}
		// However large and busy a namespace is, listing it takes a tenth of the time.
		alarm.Sleep(c.ctx, max(watchPause, min(9*time.Since(started), time.Minute)))
	}
}

// updateWatchers tells those that match a changed topic, or with nil all, what is new.
func (c *conn) updateWatchers(changed []names.Topic) error {
	c.watchers.mu.Lock()
	defer c.watchers.mu.Unlock()
	for id, w := range c.watchers.byID {
		if changed != nil && !slices.ContainsFunc(changed, w.filter.matches) {
			continue
		}
		before := w.told.names
		if err := c.relist(w); err != nil {
			return err
		}
		// Each half fits in a frame; both together might not.
		for _, update := range []*pb.WatchTopicsUpdate{{Deleted: without(before, w.told.names)}, {Created: without(w.told.names, before)}} {
			if len(update.Deleted)+len(update.Created) > 0 {
				update.WatcherId, update.Hash = &id, &w.told.hash
				c.reply(&pb.Command{Type: pb.Command_WATCH_TOPIC_UPDATE.Enum(), WatchTopicsUpdate: update})
			}
		}
		if err := c.awaitRoom(); err != nil {
			return err
		}
	}
	return nil
}

// without returns the names of one sorted list that another lacks.
func without(all, others []string) (rest []string) {
	for _, name := range all {
		if _, found := slices.BinarySearch(others, name); !found {
			rest = append(rest, name)
		}
	}
	return rest
}
