package pulsar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

var (
	errProtocol        = errors.New("protocol violation")
	errSilent          = errors.New("the client was silent")
	errNotAllowed      = errors.New("not allowed")
	errUnsupported     = errors.New("not supported by Longhaul")
	errTooManyRequests = errors.New("too many requests")
	errNoConsumer      = errors.New("this connection has no such consumer")
	errPending         = errors.New("an earlier request with this id is still under way")
	errWithdrawn       = errors.New("the client closed it while it was being created")
	errCutOff          = errors.New("this region is cut off from the topic's owner, and does not have that message")
	errElsewhere       = errors.New("look the topic up again")
)

// codes maps errors to what clients are told; the first match wins. The code
// decides whether a client retries. ServiceNotReady, MetadataError and
// UnknownError make it look the topic up and try again.
var codes = slices.Concat(producerCodes, consumerCodes, schemaCodes, txnCodes, commonCodes)

type errorCode struct {
	err  error
	code pb.Code
}

var commonCodes = []errorCode{
	{auth.ErrUnauthenticated, pb.Code_AuthenticationError},
	{auth.ErrDenied, pb.Code_AuthorizationError},
	{auth.ErrUnavailable, pb.Code_ServiceNotReady},
	{auth.ErrShare, pb.Code_TooManyRequests},
	{names.ErrInvalid, pb.Code_NotAllowedError}, // Java and C++ would retry InvalidTopicName
	{shadow.ErrUnknownRegion, pb.Code_NotAllowedError},
	{errNotAllowed, pb.Code_NotAllowedError},
	{errUnsupported, pb.Code_NotAllowedError},
	{wire.ErrMalformed, pb.Code_NotAllowedError},
	{wire.ErrTooLarge, pb.Code_NotAllowedError},
	{wire.ErrChecksum, pb.Code_ChecksumError},
	{errTooManyRequests, pb.Code_TooManyRequests},
	{errNoConsumer, pb.Code_ConsumerNotFound},

	{catalog.ErrTenantNotFound, pb.Code_TopicNotFound},
	{catalog.ErrNamespaceNotFound, pb.Code_TopicNotFound},
	{catalog.ErrTopicNotFound, pb.Code_TopicNotFound},
	{catalog.ErrTooManyTopics, pb.Code_NotAllowedError},
	{catalog.ErrShape, pb.Code_NotAllowedError},
	{meta.ErrUnavailable, pb.Code_MetadataError},

	{topic.ErrHandover, pb.Code_ServiceNotReady},
	{failover.ErrUntranslated, pb.Code_ServiceNotReady},
	{topic.ErrOverloaded, pb.Code_ServiceNotReady},
	{topic.ErrClosed, pb.Code_ServiceNotReady},
	{topic.ErrIsolated, pb.Code_ServiceNotReady},
	{shadow.ErrOutside, pb.Code_ServiceNotReady},
	{errElsewhere, pb.Code_ServiceNotReady},
	{errCutOff, pb.Code_ServiceNotReady},
	{errPending, pb.Code_ServiceNotReady},
	{errWithdrawn, pb.Code_ServiceNotReady},
	{context.DeadlineExceeded, pb.Code_ServiceNotReady},
	{context.Canceled, pb.Code_ServiceNotReady},
}

// refusal is another broker's answer, to be passed on as it is.
type refusal struct{ answer *pb.Error }

func (r refusal) Error() string { return r.answer.GetMessage() }

func codeOf(err error) pb.Code {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.answer.GetCode()
	}
	if _, ok := errors.AsType[*topic.MovedError](err); ok {
		err = errElsewhere
	}
	for _, row := range codes {
		if errors.Is(err, row.err) {
			return row.code
		}
	}
	return pb.Code_UnknownError
}

// finalWords make a Go client that is reconnecting give up, wherever they stand in an
// error and whatever its code. A topic or subscription may have one in its name.
var finalWords = regexp.MustCompile(`TopicNotFound|TopicTerminatedError|SubscriptionNotFound|AuthorizationError|ConsumerBusy|InvalidTopicName|` +
	`IncompatibleSchema|ConsumerAssignError|NotAllowedError|ProducerFenced|ProducerBlockedQuotaExceededException`)

// explain returns an error as a reply's code and message fields.
func explain(err error) (*pb.Code, *string) {
	code, message := codeOf(err), fmt.Sprintf("%.2000s", err)
	if !finalWords.MatchString(code.String()) {
		message = finalWords.ReplaceAllStringFunc(message, strings.ToLower)
	}
	return &code, &message
}

// succeed answers a request with SUCCESS.
func (c *conn) succeed(request uint64) { c.reply(success(request)) }

func success(request uint64) *pb.Command {
	return &pb.Command{Type: pb.Command_SUCCESS.Enum(), Success: &pb.Success{RequestId: &request}}
}

// refuse answers a request with ERROR.
func (c *conn) refuse(request uint64, err error) {
	c.logRefusal(err)
	c.reply(failure(request, err))
}

func failure(request uint64, err error) *pb.Command {
	code, message := explain(err)
	return &pb.Command{Type: pb.Command_ERROR.Enum(), Error: &pb.Error{RequestId: &request, Code: code, Message: message}}
}

// logRefusal is quiet unless the server is at fault.
func (c *conn) logRefusal(err error) {
	level := slog.LevelDebug
	if c.ctx.Err() == nil && (codeOf(err) == pb.Code_UnknownError || errors.Is(err, context.DeadlineExceeded)) {
		level = slog.LevelWarn
	}
	c.log(level, "refused a client's request", "error", err)
}

func unsupported(subject string) error { return fmt.Errorf("%s %w", subject, errUnsupported) }
