package gateway

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// query reads a session's options, and keeps the first fault.
type query struct {
	url.Values
	err error
}

func (q *query) refuse(format string, args ...any) { q.err = cmp.Or(q.err, invalid(format, args...)) }

func (q *query) number(key string, otherwise, least, most int64) int64 {
	if !q.Has(key) {
		return otherwise
	}
	n, err := strconv.ParseInt(q.Get(key), 10, 64)
	if err != nil || n < least || n > most {
		q.refuse("%s must be a whole number from %d to %d, not %.40q", key, least, most, q.Get(key))
	}
	return n
}

func (q *query) count(key string, otherwise, least int) int {
	return int(q.number(key, int64(otherwise), int64(least), math.MaxInt32))
}

func (q *query) millis(key string, otherwise time.Duration) time.Duration {
	return time.Duration(q.count(key, int(otherwise.Milliseconds()), 0)) * time.Millisecond
}

// choice returns which of the values an option has: the first, if it is absent.
func (q *query) choice(key string, values ...string) int {
	i := slices.IndexFunc(values, func(value string) bool { return strings.EqualFold(value, q.Get(key)) })
	if i < 0 && q.Has(key) {
		q.refuse("%s must be one of %s, not %.40q", key, strings.Join(values, ", "), q.Get(key))
	}
	return max(i, 0)
}

func (q *query) flag(key string) bool { return q.choice(key, "false", "true") == 1 }

func (q *query) name(key string) string {
	if q.Has(key) {
		if err := names.CheckText("client's", q.Get(key)); err != nil {
			q.refuse("%s: %v", key, err)
		}
	}
	return q.Get(key)
}
