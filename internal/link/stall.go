package link

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

var (
	errDiverged     = errors.New("the other cluster's copy has diverged")
	errOriginNeeded = errors.New("the other cluster needs entries that this relay lacks, and cannot get them from their origin")
	errPaused       = errors.New("the link is paused")
	// errAgain ends a stream that should start anew at once.
	errAgain      = errors.New("the stream starts again")
	errShape      = errors.New("shape conflict")
	errNotGranted = errors.New("the link was not granted the namespace")
	errNotRouted  = errors.New("the namespace has no such route")
	errProtocol   = errors.New("the other cluster broke the link protocol")
	errMoved      = errors.New("the other cluster's topic is on another broker")
)

// reason is a named kind of stall.
type reason struct {
	// condition is its code in package health.
	condition string
	// code names it between clusters. Codes are part of the protocol.
	code transport.Code
	// found is the error that means it at the sender, and refused the errors
	// that mean it at the receiver.
	found   error
	refused []error
	// passing is set if it usually ends within moments, with nobody's help.
	passing bool
	advice  string
}

// name is what a link's status calls it.
func (r *reason) name() string { return strings.TrimPrefix(r.condition, "link-") }

var (
	notGranted = &reason{
		condition: health.LinkNotGranted, code: transport.CodeService + 1, refused: []error{errNotGranted},
		advice: "Pair the clusters again with an invitation that grants the namespace, or take the route away.",
	}
	notRouted = &reason{
		condition: health.LinkNotRouted, code: transport.CodeService + 2, found: errNotRouted,
		refused: []error{errNotRouted, catalog.ErrNamespaceNotFound}, passing: true,
		advice: "Set the namespace's routes again on either cluster.",
	}
	remoteError = &reason{
		condition: health.LinkRemoteError, passing: true,
		advice: "Run `longhaul status` on the other cluster. The copy is retried by itself.",
	}
	localError = &reason{
		condition: health.LinkLocalError, passing: true,
		advice: "Look at this cluster's other conditions and its log. The copy is retried by itself.",
	}
	again   = &reason{condition: health.LinkRestarting, code: transport.CodeService + 8, found: errAgain, refused: []error{errAgain}, passing: true}
	reasons = []*reason{notGranted, notRouted, again, {
		condition: health.LinkDiverged, code: transport.CodeService + 3, found: errDiverged, refused: []error{topic.ErrOriginDiverged}, passing: true,
		advice: "A cluster was restored from an older copy, and the two sides have yet to find where they part. That is retried by itself.",
	}, {
		condition: health.LinkOriginUnreachable, found: errOriginNeeded, passing: true,
		advice: "Bring back the links to the cluster that published the entries, or take its route away. Other origins go on meanwhile.",
	}, {
		condition: health.LinkPaused, code: transport.CodeService + 9, refused: []error{errPaused}, passing: true,
		advice: "Run `longhaul link resume` on the other cluster.",
	}, {
		condition: health.LinkTerminated, code: transport.CodeService + 10, refused: []error{topic.ErrTerminated},
		advice: "The topic is terminated on the other cluster. Delete it there, or take the route away.",
	}, {
		condition: health.LinkShapeConflict, code: transport.CodeService + 4, refused: []error{errShape, catalog.ErrShape},
		advice: "Consume what the topic holds on one of the clusters, then delete it there. The copy resumes by itself.",
	}, {
		condition: health.LinkRemoteDiskFull, code: transport.CodeService + 5, refused: []error{topic.ErrFull},
		advice: "Free space on the other cluster, or raise its --max-disk. The copy resumes by itself.",
	}, {
		condition: health.LinkTopicMoved, found: errMoved, passing: true,
		advice: "Check that every broker here can reach every broker of the other cluster, or be reached by it.",
	}, {
		condition: health.LinkRefusedByPolicy, code: transport.CodeService + 7, refused: []error{catalog.ErrPolicy},
		advice: "On the other cluster, allow the tenant every cluster that the routes name.",
	}}
)

// refusal is the receiver's error in the form that the sender is told.
func refusal(cluster string, err error) *transport.Error {
	told := &transport.Error{Text: fmt.Sprintf("in cluster %s: %v", cluster, err)}
	for _, r := range reasons {
		for _, cause := range r.refused {
			if errors.Is(err, cause) {
				told.Code = r.code
				return told
			}
		}
	}
	return told
}

// classify names the reason for an error that the sender met.
func classify(err error) *reason {
	var told *transport.Error
	remote := errors.As(err, &told)
	for _, r := range reasons {
		if remote && r.code != 0 && r.code == told.Code || r.found != nil && errors.Is(err, r.found) {
			return r
		}
	}
	if remote {
		return remoteError
	}
	return localError
}

// stall is why a topic or a namespace has made no progress since some time.
type stall struct {
	reason   *reason
	text     string
	since    time.Time
	failures int
}

// after returns the stall that follows s, which may be nil, on one more error.
func (s *stall) after(err error) *stall {
	next := &stall{reason: classify(err), text: err.Error(), since: time.Now(), failures: 1}
	if s != nil {
		next.since, next.failures = s.since, s.failures+1
	}
	return next
}

// delay is how long to wait before the next try.
func (s *stall) delay() time.Duration {
	return min(25*time.Millisecond<<min(s.failures, 16), 2*time.Second)
}
