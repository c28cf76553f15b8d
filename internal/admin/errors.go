package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// The kinds of refusal that this package makes itself.
var (
	errBadRequest   = errors.New("bad request")
	errForbidden    = errors.New("forbidden")
	errNoEndpoint   = errors.New("no such endpoint")
	errTooLarge     = errors.New("body too large")
	errPrecondition = errors.New("precondition failed")
	errUnsupported  = errors.New("not implemented")
	errUnavailable  = errors.New("unavailable")
)

// statuses is the one table from errors to HTTP statuses. The first match wins,
// and anything else is a 500.
var statuses = slices.Concat(schemaStatuses, txnStatuses, policyStatuses, subscriptionStatuses, linkStatuses, mapStatuses, commonStatuses)

type errorStatus struct {
	status int
	errors []error
}

var commonStatuses = []errorStatus{
	{http.StatusBadRequest, []error{errBadRequest, subscription.ErrInvalid, link.ErrInvalid, shadow.ErrUnknownRegion}},
	{http.StatusUnauthorized, []error{auth.ErrUnauthenticated}},
	{http.StatusForbidden, []error{errForbidden, auth.ErrDenied}},
	{http.StatusTooManyRequests, []error{auth.ErrShare}},
	{http.StatusNotFound, []error{
		errNoEndpoint, catalog.ErrTenantNotFound, catalog.ErrNamespaceNotFound, catalog.ErrTopicNotFound, subscription.ErrNotFound, link.ErrNotFound,
		membership.ErrNotFound, backup.ErrNeverRestored,
	}},
	{http.StatusConflict, []error{
		catalog.ErrExists, catalog.ErrNotEmpty, catalog.ErrShape, catalog.ErrShadow, subscription.ErrExists, link.ErrConflict, membership.ErrRefused,
	}},
	{http.StatusPreconditionFailed, []error{errPrecondition, names.ErrInvalid, catalog.ErrPolicy, subscription.ErrConsumerBusy}},
	{http.StatusRequestEntityTooLarge, []error{errTooLarge}},
	{http.StatusMisdirectedRequest, []error{shadow.ErrOutside}},
	{http.StatusNotImplemented, []error{errUnsupported}},
	{http.StatusBadGateway, []error{link.ErrUnreachable}},
	{http.StatusServiceUnavailable, []error{
		errUnavailable, budget.ErrBusy, budget.ErrStalled, auth.ErrUnavailable, meta.ErrUnavailable, topic.ErrClosed, topic.ErrFull, topic.ErrIsolated, context.DeadlineExceeded, context.Canceled,
	}},
}

func statusOf(err error) int {
	// What another broker answered about its partition.
	if answer, ok := errors.AsType[*client.Error](err); ok {
		return answer.Status
	}
	if _, ok := errors.AsType[*client.UnreachableError](err); ok {
		return http.StatusServiceUnavailable
	}
	for _, row := range statuses {
		for _, kind := range row.errors {
			if errors.Is(err, kind) {
				return row.status
			}
		}
	}
	return http.StatusInternalServerError
}

// refusal is an error of one of the kinds above, in its own words.
type refusal struct {
	kind   error
	reason string
}

func (r refusal) Error() string { return r.reason }
func (r refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return refusal{kind: kind, reason: fmt.Sprintf(format, args...)}
}

func unsupported(format string, args ...any) error { return refuse(errUnsupported, format, args...) }
