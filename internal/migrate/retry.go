package migrate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	shortestBackoff = 50 * time.Millisecond
	longestBackoff  = 2 * time.Second
)

// finalError is one that trying again would only repeat.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

func finalf(format string, args ...any) error { return finalError{fmt.Errorf(format, args...)} }

func isFinal(err error) bool {
	if _, final := errors.AsType[finalError](err); final {
		return true
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		return refusal.Status == http.StatusNotImplemented ||
			refusal.Status < http.StatusInternalServerError && refusal.Status != http.StatusTooManyRequests
	}
	return reach.Final(err) || reach.Refused(err, pb.Code_ProducerBlockedQuotaExceededException)
}

// retry repeats a step until it succeeds, fails for good, or has failed for too long
// while progress, which may be nil, stood still.
func (m *importer) retry(ctx context.Context, progress func() int64, step func() error) error {
	var failingSince time.Time
	var reached int64
	for pause := shortestBackoff; ; pause = min(2*pause, longestBackoff) {
		err := step()
		if err == nil || isFinal(err) {
			return err
		}
		if progress != nil && progress() != reached {
			reached, failingSince = progress(), time.Time{}
		}
		if failingSince.IsZero() {
			failingSince, pause = time.Now(), shortestBackoff
		} else if time.Since(failingSince) > m.Patience {
			return fmt.Errorf("%w (tried for %v)", err, m.Patience)
		}
		if !alarm.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
