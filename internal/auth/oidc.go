package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
)

const (
	// keyLifetime is how long a key may still be trusted after its issuer withdrew it.
	keyLifetime = 5 * time.Minute
	// fetchPause is the least time between two requests for one URL. Any token
	// with an unknown key makes the library ask again.
	fetchPause   = 2 * time.Second
	fetchTimeout = 5 * time.Second
	maxDocument  = 1 << 20
	maxRedirects = 5
)

var oidcAlgorithms = []string{
	oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
}

// issuer verifies the tokens of an OpenID Connect provider. It first asks the
// provider when a token arrives, so a node starts while that is away.
type issuer struct {
	settings Settings
	// ctx gives the library its HTTP client.
	ctx     context.Context
	fetcher *fetcher

	mu       sync.Mutex
	verifier *oidc.IDTokenVerifier
	made     time.Time
}

func newIssuer(s Settings, transport http.RoundTripper, logger *slog.Logger) *issuer {
	f := &fetcher{logger: logger, documents: map[string]*document{}, client: &http.Client{
		Transport: transport, Timeout: fetchTimeout,
		CheckRedirect: func(r *http.Request, via []*http.Request) error {
			if len(via) > maxRedirects {
				return errors.New("too many redirects")
			}
			return checkKeyURL(r.URL.String())
		},
	}}
	return &issuer{settings: s, fetcher: f, ctx: oidc.ClientContext(context.Background(), &http.Client{Transport: f})}
}

func (i *issuer) verify(ctx context.Context, token string) error {
	verifier, err := i.current()
	if err != nil {
		return err
	}
	if _, err = verifier.Verify(ctx, token); err != nil && i.fetcher.lacking.Load() {
		return fmt.Errorf("%w: the token's issuer has not given its keys yet", ErrUnavailable)
	}
	return err
}

// current replaces the verifier now and then, because one keeps its keys for as
// long as all tokens match them.
func (i *issuer) current() (*oidc.IDTokenVerifier, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.verifier != nil && time.Since(i.made) < keyLifetime {
		return i.verifier, nil
	}
	s := i.settings
	config := &oidc.Config{ClientID: s.OIDCAudience, SupportedSigningAlgs: oidcAlgorithms}
	if s.OIDCKeys != "" {
		i.verifier = oidc.NewVerifier(s.OIDCIssuer, oidc.NewRemoteKeySet(i.ctx, s.OIDCKeys), config)
	} else if provider, err := oidc.NewProvider(i.ctx, s.OIDCIssuer); err == nil {
		i.verifier = provider.VerifierContext(i.ctx, config)
	} else if i.verifier == nil {
		return nil, fmt.Errorf("%w: asking the token's issuer: %w", ErrUnavailable, err)
	}
	i.made = time.Now()
	return i.verifier, nil
}

// fetcher is the library's way to the provider. It paces requests, and repeats
// the last good answer while the provider fails.
type fetcher struct {
	client *http.Client
	logger *slog.Logger
	// lacking says that the last request got no answer, not even an old one.
	lacking atomic.Bool

	mu sync.Mutex
	// documents are by URL, which only the settings and the provider choose.
	documents map[string]*document
}

type document struct {
	body  []byte
	err   error
	asked time.Time
}

// RoundTrip implements http.RoundTripper.
func (f *fetcher) RoundTrip(r *http.Request) (*http.Response, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	address := r.URL.String()
	d := f.documents[address]
	if d == nil {
		d = &document{}
		f.documents[address] = d
	}
	if time.Since(d.asked) >= fetchPause {
		body, err := f.fetch(address)
		if err == nil {
			d.body = body
		} else if d.err == nil {
			f.logger.Warn("the OpenID Connect issuer does not answer; the keys that it gave before still apply", "error", err)
		}
		d.err, d.asked = err, time.Now()
	}
	if f.lacking.Store(d.body == nil); d.body == nil {
		return nil, d.err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(d.body)), Request: r}, nil
}

func (f *fetcher) fetch(address string) ([]byte, error) {
	if err := checkKeyURL(address); err != nil {
		return nil, err
	}
	response, err := f.client.Get(address)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocument))
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%s answered %s", address, response.Status)
	case !json.Valid(body):
		return nil, fmt.Errorf("%s did not answer with JSON of at most %d bytes", address, maxDocument)
	}
	return body, nil
}

// checkKeyURL refuses a URL whose answer could be forged on the way.
func checkKeyURL(address string) error {
	u, err := url.Parse(address)
	if err == nil && u.Host != "" {
		ip, _ := netip.ParseAddr(u.Hostname()) // The zero address is not loopback.
		if u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost") {
			return nil
		}
	}
	return fmt.Errorf("%.200q must be an https:// URL, or http:// on loopback", address)
}
