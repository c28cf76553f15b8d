package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// flawedQueue acks at once, except for two seconds after its leader is killed.
// Reading it gives what flaw makes of its messages.
type flawedQueue struct {
	backAt   chan time.Time // holds one value
	messages [][]byte
	flaw     func([][]byte) [][]byte
}

func (q *flawedQueue) back() time.Time {
	at := <-q.backAt
	q.backAt <- at
	return at
}

func (q *flawedQueue) kill(string) error {
	<-q.backAt
	q.backAt <- time.Now().Add(2 * time.Second)
	return nil
}

func (q *flawedQueue) send(_ context.Context, payload []byte, done func(error)) {
	if time.Now().Before(q.back()) {
		done(errors.New("no leader"))
		return
	}
	q.messages = append(q.messages, payload)
	done(nil)
}

func (q *flawedQueue) leader(context.Context) (string, error) {
	if at := q.back(); at.IsZero() || time.Now().Before(at) {
		return "old", nil
	}
	return "new", nil
}

func (q *flawedQueue) read(_ context.Context, more func([]byte) bool) error {
	for _, message := range q.flaw(q.messages) {
		if !more(message) {
			return nil
		}
	}
	return io.EOF
}

func (q *flawedQueue) close() {}

func TestCrashTimesThePauseAndChecksTheAcked(t *testing.T) {
	for name, c := range map[string]struct {
		flaw     func([][]byte) [][]byte
		repeated int
		failure  string
	}{
		"whole":    {flaw: slices.Clone[[][]byte]},
		"repeated": {flaw: func(m [][]byte) [][]byte { return slices.Insert(m, 7, m[3]) }, repeated: 1},
		"lost":     {flaw: func(m [][]byte) [][]byte { return slices.Delete(m, 3, 5) }, failure: "2 of "},
		"invented": {flaw: func(m [][]byte) [][]byte { return slices.Insert(m, 7, []byte("x")) }, failure: "never sent"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := &flawedQueue{backAt: make(chan time.Time, 1), flaw: c.flaw}
				q.backAt <- time.Time{}
				result, err := crash(t.Context(), q, q.kill)
				if c.failure != "" {
					require.ErrorContains(t, err, c.failure)
					return
				}
				require.NoError(t, err)
				require.InDelta(t, 2, result.Seconds, 0.02)
				require.InDelta(t, 2, result.LeaderSeconds, 0.11)
				require.InDelta(t, 200, result.Failed, 2)
				require.Equal(t, len(q.messages), result.Acked)
				require.Equal(t, c.repeated, result.Repeated)
			})
		})
	}
}
