package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/auth"
)

// What produce and consume share: Pulsar's official client, set up to come back
// quickly after a broker's restart, and the rules for waiting.

const (
	// retryDelay is the pause between attempts to reach a broker.
	retryDelay = 100 * time.Millisecond
	// operationTimeout bounds one request. It also caps the client's own backoff
	// between lookups, which cannot be configured.
	operationTimeout = 5 * time.Second
	// noticeAfter is how long a wait lasts before the user is told of it.
	noticeAfter = 2 * time.Second
	// interruptGrace is how long acknowledgements are awaited after a signal.
	interruptGrace = 10 * time.Second
	// closeGrace is how long a client may take to say goodbye.
	closeGrace = 2 * time.Second
)

var errInterrupted = errors.New("interrupted")

func clientOptions(serviceURL string, log *clientLog) pulsar.ClientOptions {
	return pulsar.ClientOptions{URL: serviceURL, OperationTimeout: operationTimeout, Logger: log}
}

func newPulsarClient(serviceURL string, log *clientLog) (pulsar.Client, error) {
	return pulsar.NewClient(clientOptions(serviceURL, log))
}

// serviceURLOf returns the broker's URL that is as secure as that of api.
func serviceURLOf(api *client.Client, broker client.Node) (string, error) {
	url := api.Prefer(broker.ServiceURL, broker.ServiceURLTLS)
	if url == "" {
		return "", finalError{fmt.Errorf("--url asks for TLS, and broker %s has no --tls-listen", broker.Name)}
	}
	return url, nil
}

// newRegionalClient returns a client with the credentials of api. It stays in a
// broker's region, whatever --client-ranges makes of this machine's address.
func newRegionalClient(api *client.Client, broker client.Node, log *clientLog) (pulsar.Client, error) {
	url, err := serviceURLOf(api, broker)
	if err != nil {
		return nil, err
	}
	options, credentials := clientOptions(url, log), api.Credentials()
	options.ListenerName, options.TLSConfig = broker.Region, credentials.TLS
	switch credentials.Method {
	case auth.Token:
		options.Authentication = pulsar.NewAuthenticationTokenFromSupplier(credentials.Secret)
	case auth.Basic:
		secret, err := credentials.Secret()
		if err != nil {
			return nil, err
		}
		user, password, _ := strings.Cut(secret, ":")
		if options.Authentication, err = pulsar.NewAuthenticationBasic(user, password); err != nil {
			return nil, err
		}
	}
	return pulsar.NewClient(options)
}

// closePulsarClient closes a client, but does not wait long for one whose broker is away.
func closePulsarClient(c pulsar.Client) {
	closed := make(chan struct{})
	go func() {
		c.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(closeGrace):
	}
}

// steadyBackoff retries at a short, fixed interval.
type steadyBackoff struct{}

func newSteadyBackoff() backoff.Policy { return steadyBackoff{} }

func (steadyBackoff) Next() time.Duration       { return retryDelay }
func (steadyBackoff) IsMaxBackoffReached() bool { return false }
func (steadyBackoff) Reset()                    {}

// clientLog silences the client, and keeps two things that it tells only its log.
type clientLog struct {
	pulsarlog.Logger
	// lastError is the latest reason why the client had to retry.
	lastError atomic.Pointer[error]
	// discarded is told of an entry that the client dropped as unreadable.
	discarded func(id any)
}

func newClientLog(discarded func(id any)) *clientLog {
	return &clientLog{Logger: pulsarlog.DefaultNopLogger(), discarded: discarded}
}

func (l *clientLog) SubLogger(pulsarlog.Fields) pulsarlog.Logger { return l }

func (l *clientLog) WithError(err error) pulsarlog.Entry {
	l.lastError.Store(&err)
	return l.Logger.WithError(err)
}

func (l *clientLog) WithFields(fields pulsarlog.Fields) pulsarlog.Entry {
	if _, ok := fields["validationError"]; ok && l.discarded != nil {
		l.discarded(fields["msgID"])
	}
	return l.Logger.WithFields(fields)
}

// refusedWith says whether the broker answered with one of these Pulsar error
// codes. The client gives the code only as text.
func refusedWith(err error, codes ...string) bool {
	for _, code := range codes {
		if text := err.Error(); text == code || strings.Contains(text, " error: "+code+":") {
			return true
		}
	}
	return false
}

// finalError is a failure that waiting will not cure.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

func isFinal(err error) bool {
	if _, ok := errors.AsType[finalError](err); ok {
		return true
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return true
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		return refusal.Status < http.StatusInternalServerError && refusal.Status != http.StatusNotFound && refusal.Status != http.StatusTooManyRequests
	}
	return refusedWith(err, "NotAllowedError", "InvalidTopicName", "AuthenticationError", "AuthorizationError")
}

// patience tracks one wait for a broker after another: it tells the user about
// a long one, and ends one that outlasts --timeout.
type patience struct {
	timeout time.Duration
	notices io.Writer
	since   time.Time // zero while there is no wait
	noticed bool
}

func addTimeoutFlag(cmd *cobra.Command) *patience {
	p := &patience{}
	cmd.Flags().DurationVar(&p.timeout, "timeout", 5*time.Minute, "give up after waiting this long for the broker without progress")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		p.notices = cmd.ErrOrStderr()
		if p.timeout <= 0 {
			return usagef("--timeout must be above zero")
		}
		return nil
	}
	return p
}

// stalled notes that there is still no progress. It returns an error once it is
// time to give up.
func (p *patience) stalled(reason error) error {
	if p.since.IsZero() {
		p.since = time.Now()
	}
	waited := time.Since(p.since)
	if waited >= p.timeout {
		return fmt.Errorf("gave up after %s without progress (--timeout): %w", p.timeout, reason)
	}
	if waited >= noticeAfter && !p.noticed {
		p.noticed = true
		fmt.Fprintf(p.notices, "Waiting up to %s for the broker: %s\n", p.timeout, printable(reason.Error()))
	}
	return nil
}

// progressed ends the current wait, if there is one.
func (p *patience) progressed() {
	if p.noticed {
		fmt.Fprintf(p.notices, "Resumed after %s.\n", age(p.since))
	}
	p.since, p.noticed = time.Time{}, false
}

// pause sleeps before another attempt, or returns why there will be none.
func (p *patience) pause(ctx context.Context, reason error) error {
	if ctx.Err() == nil {
		if isFinal(reason) {
			return reason
		}
		if err := p.stalled(reason); err != nil {
			return err
		}
	}
	return sleep(ctx, retryDelay)
}

func sleep(ctx context.Context, d time.Duration) error {
	if !alarm.Sleep(ctx, d) {
		return errInterrupted
	}
	return nil
}

// withGrace returns a context that ends interruptGrace after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(interruptGrace, cancel) })
	return grace, func() {
		stop()
		cancel()
	}
}
