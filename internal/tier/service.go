package tier

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// A worker holds two parts and a read from a store, and there is one for each
	// workerMemory of the node's budget.
	workerMemory = 256 << 20
	maxWorkers   = 8
	// idleAfter is when a block that nobody reads leaves memory.
	idleAfter = 30 * time.Second
)

// Options configures a Service.
type Options struct {
	Meta    *meta.Store
	Catalog *catalog.Catalog
	// Stores reaches the stores to copy from.
	Stores log.Stores
	// Cluster is 16 hexadecimal digits that no other cluster has.
	Cluster string
	// Generation is the cluster's: 0 until its metadata is restored.
	Generation uint64
	// Open is like bucket.Settings.Open.
	Open func(endpoint, region, name string) (bucket.Bucket, error)
	// Leads reports whether this node sweeps for the whole cluster. Several may.
	Leads func() bool
	// Memory is the node's budget in bytes, of which reads take a sixteenth.
	Memory int64
	Logger *slog.Logger
}

// Service is one node's part in tiering. It implements topic.Archive.
type Service struct {
	o        Options
	logs     *directory.Directory
	records  *meta.Table[record]
	places   *meta.Table[usedPlace]
	follower *directory.Follower
	// life ends when Run does.
	life    context.Context
	endLife context.CancelFunc

	patience  time.Duration
	partBytes int
	cache     cache

	// mu is never held together with the cache's lock.
	mu    sync.Mutex
	sites map[log.Place]*site
	// jobs has the topics that have work due, or the outcome of a request. Those that
	// wait for a worker are in queue, and work is signalled when one joins it.
	jobs  map[*topic.Topic]*job
	queue fifo.Queue[*job]
	work  sync.Cond
	// trimmed are the logs that may have objects to delete.
	trimmed  map[segment.LogID]bool
	listings map[log.Place]listing

	suspects  map[segment.ID]suspect
	unread    map[log.Place]trouble
	undeleted trouble
}

// New returns a service that can read. It moves and deletes while Run does.
func New(o Options) *Service {
	s := &Service{
		o: o, logs: o.Catalog.Logs(), follower: o.Catalog.Logs().Follow(),
		records: meta.NewTable[record](o.Meta, "objects"), places: meta.NewTable[usedPlace](o.Meta, placesTable),
		patience: patience, partBytes: partBytes,
		cache: cache{limit: o.Memory / 16, items: map[itemKey]*item{}},
		sites: map[log.Place]*site{}, jobs: map[*topic.Topic]*job{}, trimmed: map[segment.LogID]bool{},
		listings: map[log.Place]listing{}, suspects: map[segment.ID]suspect{}, unread: map[log.Place]trouble{},
	}
	s.work.L = &s.mu
	s.life, s.endLife = context.WithCancel(context.Background())
	return s
}

// Run works until the context ends. Reads fail from then on.
func (s *Service) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for range min(max(s.o.Memory/workerMemory, 1), maxWorkers) {
		workers.Go(s.serveJobs)
	}
	s.follower.Run(ctx, s.o.Logger, "look after the objects in S3", s.pass)
	s.mu.Lock()
	s.endLife()
	s.work.Broadcast()
	s.mu.Unlock()
	workers.Wait()
}

// Forgotten implements log.Archive. Should this node fail, the leader finds the objects.
func (s *Service) Forgotten(id segment.LogID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trimmed[id] = true
	s.follower.Poke()
}

func (s *Service) pass(ctx context.Context) (again bool, err error) {
	s.cache.mu.Lock()
	s.cache.expire(time.Now().Add(-idleAfter))
	s.cache.mu.Unlock()

	leads := s.o.Leads()
	s.mu.Lock()
	logs := s.trimmed
	s.trimmed = map[segment.LogID]bool{}
	s.mu.Unlock()
	if leads {
		logs = map[segment.LogID]bool{0: true}
	}
	var undeleted error
	for id := range logs {
		if err := s.sweep(ctx, id); err != nil && !errors.Is(err, meta.ErrUnavailable) {
			undeleted = err
		}
	}
	s.mu.Lock()
	s.undeleted.note(undeleted)
	s.mu.Unlock()

	soon, err := s.auditDue(ctx, leads)
	return s.inquire(ctx) || soon || undeleted != nil, err
}
