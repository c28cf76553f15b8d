package proof

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// bookLife is how long a book is kept that nobody asks about.
	bookLife = 10 * time.Minute
	// maxGone bounds the deleted topics that a book remembers.
	maxGone = 4096
)

// cutQuestion asks an origin what it has published.
type cutQuestion struct {
	// Book and Page are those of the last cut that the asker has.
	Book uint64 `json:"book,omitempty"`
	Page uint64 `json:"page,omitempty"`
	// MaxAge allows an answer from an earlier survey, which destinations then share.
	MaxAge time.Duration `json:"max_age"`
}

// cut is all that an origin had published at some time.
type cut struct {
	Book uint64 `json:"book"`
	Page uint64 `json:"page"`
	// Time is on the origin's clocks, and was Age ago.
	Time time.Time     `json:"time"`
	Age  time.Duration `json:"age"`
	// Routed says whether the namespace's own routes lead to the asker.
	Routed bool `json:"routed"`
	// Late says that that route has a start time.
	Late bool `json:"late,omitempty"`
	// Graves are all that concern the asker.
	Graves packed[grave] `json:"graves,omitempty"`
	// Lines has every topic if Book is not the question's, and otherwise those that
	// have changed.
	Lines packed[cutLine] `json:"lines,omitempty"`
}

// cutLine is one topic in a cut. A deleted one has no Origin, and one that is not
// routed to the asker has no Mark.
type cutLine struct {
	Topic  names.Topic  `json:"topic"`
	Origin topic.Origin `json:"origin,omitzero"`
	Routed bool         `json:"routed,omitempty"`
	Mark   topic.Mark   `json:"mark,omitzero"`
}

// book is an origin's latest survey of a namespace, with the page on which each
// topic last changed. It does no I/O.
type book struct {
	id, page uint64
	time     time.Time
	routes   []catalog.Route
	graves   []grave
	lines    map[names.Topic]*bookLine
}

type bookLine struct {
	origin topic.Origin
	mark   topic.Mark
	to     []string
	// changed and seen are pages.
	changed, seen uint64
}

// write adds a page. A survey in which any topic is unknown adds none.
func (b *book) write(s survey) error {
	if i := slices.IndexFunc(s.Rows, func(r row) bool { return r.Error != "" }); i >= 0 {
		return fmt.Errorf("%s does not answer: %s", s.Rows[i].Topic, s.Rows[i].Error)
	}
	if b.lines == nil {
		b.id, b.lines = rand.Uint64()|1, map[names.Topic]*bookLine{}
	}
	b.page, b.time, b.routes, b.graves = b.page+1, s.Time, s.Routes, s.Graves
	for _, r := range s.Rows {
		if r.Log == 0 {
			continue
		}
		line := b.lines[r.Topic]
		if line == nil || line.origin != r.Origin || line.mark != r.Own || !slices.Equal(line.to, r.To) {
			line = &bookLine{origin: r.Origin, mark: r.Own, to: r.To, changed: b.page}
			b.lines[r.Topic] = line
		}
		line.seen = b.page
	}
	gone := 0
	for _, line := range b.lines {
		if line.seen != b.page {
			if gone++; line.origin != (topic.Origin{}) {
				*line = bookLine{changed: b.page}
			}
		}
	}
	if gone > maxGone {
		maps.DeleteFunc(b.lines, func(_ names.Topic, line *bookLine) bool { return line.seen != b.page })
		b.id = rand.Uint64() | 1
	}
	return nil
}

func (b *book) cut(route pair, q cutQuestion) cut {
	c := cut{Book: b.id, Page: b.page, Time: b.time, Routed: hasPair(b.routes, route), Late: startsLate(b.routes, route), Graves: gravesFor(b.graves, route.to)}
	for name, line := range b.lines {
		if q.Book == b.id && line.changed <= q.Page {
			continue
		}
		out := cutLine{Topic: name, Origin: line.origin, Routed: slices.Contains(line.to, route.to)}
		if out.Routed {
			out.Mark = line.mark
		}
		c.Lines = append(c.Lines, out)
	}
	return c
}

// books are those of the namespaces that other clusters ask this broker about.
type books struct {
	mu  sync.Mutex
	all map[names.Namespace]*sharedBook
}

type sharedBook struct {
	// asked is guarded by books.mu, and the rest by turn.
	asked   time.Time
	turn    *semaphore.Weighted
	written time.Time
	book
}

func (b *books) open(ns names.Namespace) *sharedBook {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.all == nil {
		b.all = map[names.Namespace]*sharedBook{}
	}
	if b.all[ns] == nil {
		b.all[ns] = &sharedBook{turn: semaphore.NewWeighted(1)}
	}
	b.all[ns].asked = time.Now()
	return b.all[ns]
}

func (b *books) forgetUnused() {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.all, func(_ names.Namespace, one *sharedBook) bool { return time.Since(one.asked) > bookLife })
}

// cut answers cutOp.
func (s *Service) cut(ctx context.Context, to string, subject link.Subject, q cutQuestion) (cut, error) {
	ns := subject.Namespace
	arrived, b := time.Now(), s.books.open(ns)
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return cut{}, err
	}
	defer b.turn.Release(1)
	if b.page == 0 || arrived.Sub(b.written) > q.MaxAge {
		begun := time.Now()
		found, err := s.surveyHere(ctx, ns, query{All: true, OwnOnly: true})
		if err == nil {
			err = b.write(found)
		}
		if err != nil {
			return cut{}, err
		}
		b.written = begun
	}
	c := b.cut(pair{s.cluster, to}, q)
	c.Age = max(arrived.Sub(b.written), 0)
	return c, nil
}
