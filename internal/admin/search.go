package admin

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	ownTopicPath = own + "/topics/{domain}/{tenant}/{ns}/{topic}"

	defaultRows, maxRows = 50, 200
	maxSearchWords       = 16
)

// searchRoutes are open to every role where they list, and show it only what it may use.
// They are polled, so those do not wait for the caches.
func (s *server) searchRoutes() []route {
	return []route{
		prompt("GET "+own+"/namespaces", auth.Connect, s.searchNamespaces),
		prompt("GET "+own+"/topics", auth.Connect, s.searchTopics),
		prompt("GET "+own+"/topics/figures", auth.Connect, s.figures),
		handle("GET "+own+"/namespaces/{tenant}/{ns}", auth.Administer, s.onSubject(policy.OnNamespace, s.describeNamespace)),
		handle("GET "+ownTopicPath, auth.Lookup, onTopic(s.describeTopic)),
		handle("GET "+ownTopicPath+"/partitions", auth.Lookup, onTopic(s.listPartitions)),
		handle("GET "+ownTopicPath+"/holdings", auth.Lookup, onTopic(s.holdings)),
		handle("GET "+ownTopicPath+"/browse", auth.Consume, s.onLog(s.browsePage)).withMessages(),
	}
}

// onlyParameters refuses a query that has any others.
func onlyParameters(r *http.Request, known ...string) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return refuse(errBadRequest, "the query is malformed: %.200s", err)
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return refuse(errBadRequest, "there is no parameter %.40q here, only %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// queryCount reads how many rows or messages are wanted.
func queryCount(r *http.Request) (int, error) {
	count, err := queryNumber(r, "count", defaultRows)
	if err == nil && (count < 1 || count > maxRows) {
		err = refuse(errBadRequest, "count must be from 1 to %d", maxRows)
	}
	return int(count), err
}

// found is one page of a search.
type found[T any] struct {
	Total int `json:"total"`
	Rows  []T `json:"rows"`

	words       []string
	skip, count int
}

func newSearch[T any](r *http.Request, parameters ...string) (*found[T], error) {
	skip, err1 := queryNumber(r, "skip", 0)
	count, err2 := queryCount(r)
	words := strings.Fields(strings.ToLower(r.URL.Query().Get("q")))
	if err := cmp.Or(onlyParameters(r, append(parameters, "skip", "count")...), err1, err2); err != nil {
		return nil, err
	} else if skip < 0 {
		return nil, refuse(errBadRequest, "skip cannot be negative")
	} else if len(words) > maxSearchWords {
		return nil, refuse(errBadRequest, "a search takes at most %d words", maxSearchWords)
	}
	return &found[T]{Rows: []T{}, words: words, skip: int(skip), count: count}, nil
}

// shows counts a name if it has all the words, and reports whether it is on the page.
func (f *found[T]) shows(name string) bool {
	if len(f.words) > 0 {
		name = strings.ToLower(name)
	}
	for _, word := range f.words {
		if !strings.Contains(name, word) {
			return false
		}
	}
	f.Total++
	return f.Total > f.skip && len(f.Rows) < f.count
}

func (s *server) may(r *http.Request, action auth.Action, on auth.Resource) bool {
	return s.Guard.Check(s.identity(r), action, on) == nil
}

// visibleTopics yields those of a namespace, or of all, that the caller may use.
func (s *server) visibleTopics(r *http.Request, within names.Namespace) iter.Seq[catalog.Listed] {
	return func(yield func(catalog.Listed) bool) {
		var ns names.Namespace
		var all bool
		for t := range s.Catalog.Listing(within) {
			if t.Namespace != ns {
				ns, all = t.Namespace, s.may(r, auth.Lookup, auth.OnNamespace(t.Namespace))
			}
			if (all || t.Granted && s.may(r, auth.Lookup, auth.OnTopic(t.Name(), ""))) && !yield(t) {
				return
			}
		}
	}
}

// topicRow is what the metadata says of a topic.
type topicRow struct {
	Name       names.Topic `json:"name"`
	Partitions int         `json:"partitions"`
	// Source is set for a shadow topic.
	Source names.Topic `json:"source,omitempty"`
	// Created is in Unix milliseconds.
	Created int64           `json:"created"`
	Owners  []*client.Owner `json:"owners"`
	// Consume says that the caller has that right.
	Consume bool `json:"consume"`
}

func (s *server) topicRow(r *http.Request, name names.Topic) topicRow {
	row := topicRow{Name: name, Created: int64(s.Catalog.Whole(name).Created) * 1000, Owners: []*client.Owner{}}
	source, _ := s.sourceOf(name)
	if source != name {
		row.Source = source
	}
	if _, index := name.SplitPartition(); index < 0 {
		row.Partitions = s.Catalog.Whole(source).Partitions
	}
	v := s.Roster.View()
	for _, node := range s.ownersOf(name) {
		row.Owners = append(row.Owners, ownerNamed(v, node))
	}
	row.Consume = s.may(r, auth.Consume, auth.OnTopic(name, ""))
	return row
}

// ownersOf names the brokers that have a topic's logs.
func (s *server) ownersOf(name names.Topic) []string {
	owners := map[string]bool{}
	_, logs := s.sourceOf(name)
	for id := range logs {
		if head, _ := s.Catalog.Logs().Head(id); head.Owner != "" {
			owners[head.Owner] = true
		}
	}
	return slices.Sorted(maps.Keys(owners))
}

func (s *server) searchTopics(r *http.Request) (any, error) {
	f, err := newSearch[topicRow](r, "q", "namespace")
	var ns names.Namespace
	if text := r.URL.Query().Get("namespace"); text != "" && err == nil {
		ns, err = names.ParseNamespace(text)
	}
	if err != nil {
		return nil, err
	}
	for i, word := range f.words {
		// A pasted full name must find its topic, whose path is spelled otherwise.
		if name, err := names.ParseTopic(word); err == nil && strings.Contains(word, "://") {
			whole, _ := name.SplitPartition()
			f.words[i] = whole.Path()
		}
	}
	for t := range s.visibleTopics(r, ns) {
		if f.shows(t.Path) {
			f.Rows = append(f.Rows, s.topicRow(r, t.Name()))
		}
	}
	return f, nil
}

func (s *server) listPartitions(r *http.Request, name names.Topic) (any, error) {
	f, err := newSearch[topicRow](r)
	if err != nil {
		return nil, err
	}
	f.Total, err = s.Catalog.Partitions(r.Context(), name)
	for i := f.skip; i < f.Total && len(f.Rows) < f.count; i++ {
		f.Rows = append(f.Rows, s.topicRow(r, name.Partition(i)))
	}
	return f, err
}

func (s *server) describeTopic(r *http.Request, name names.Topic) (any, error) {
	if _, err := s.Catalog.Partitions(r.Context(), name); err != nil {
		return nil, err
	}
	reply := struct {
		topicRow
		// Outside says why this node may not have the messages, and Elsewhere is the
		// address of one that may. A web page cannot read either from a redirect.
		Outside   string `json:"outside,omitempty"`
		Elsewhere string `json:"elsewhere,omitempty"`
	}{topicRow: s.topicRow(r, name)}
	if outside := s.Router.CheckRegion(name); outside != nil {
		reply.Outside = outside.Error()
		if to, ok := errors.AsType[redirect](s.checkRegion(r, name)); ok {
			reply.Elsewhere = to.adminURL
		}
	}
	return reply, nil
}
