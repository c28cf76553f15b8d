package admin

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

// bodyCopies is how many times a body may be in memory: as it is read, decoded and stored.
const bodyCopies = 4

// WithinBudget has requests pay for their bodies and their replies from a pool. A body
// is paid for when it is first read, which is after its sender has been authorised.
func WithinBudget(pool *budget.Pool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{ResponseWriter: w, Closer: r.Body}
		ctx, cancel := context.WithCancelCause(r.Context())
		x.cancel = cancel
		x.intake = budget.Intake{Context: ctx, Account: pool.Client(x.evict), Source: r.Body, Most: maxPublishBody, Copies: bodyCopies}
		if r.ContentLength >= 0 {
			x.intake.Most, x.intake.Known = int(min(r.ContentLength, maxPublishBody)), true
		}
		defer x.end()
		paying := *r
		paying.Body = x
		next.ServeHTTP(x, &paying)
	})
}

// exchange is a request's body and its response.
type exchange struct {
	http.ResponseWriter
	io.Closer
	intake budget.Intake
	cancel context.CancelCauseFunc
	// mu keeps an eviction from reaching the connection's next request.
	mu    sync.Mutex
	ended bool
}

func (x *exchange) Read(p []byte) (int, error) {
	n, err := x.intake.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A Reader's end is never wrapped.
		err = cmp.Or(context.Cause(x.intake.Context), err)
	}
	return n, err
}

func (x *exchange) Write(reply []byte) (written int, _ error) {
	if len(reply) < budget.Stride {
		return x.ResponseWriter.Write(reply)
	}
	account := x.intake.Account
	account.Add(len(reply))
	defer account.Add(-len(reply))
	account.Excuse(false)
	defer account.Excuse(true)
	for piece := range slices.Chunk(reply, budget.Piece) {
		n, err := x.ResponseWriter.Write(piece)
		if written += n; err != nil {
			return written, err
		}
		account.Moved()
	}
	return written, nil
}

// Unwrap is for http.ResponseController.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// evict fails the read or the write that waits, and leaves a moment to say why.
func (x *exchange) evict(reason error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.ended {
		x.cancel(reason)
		// These fail only on a closed connection.
		control := http.NewResponseController(x.ResponseWriter)
		_ = control.SetReadDeadline(time.Now())
		_ = control.SetWriteDeadline(time.Now().Add(budget.Farewell))
	}
}

func (x *exchange) end() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.ended = true
	x.cancel(nil)
	x.intake.Account.Close()
}
