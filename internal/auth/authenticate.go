package auth

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

var (
	// ErrUnauthenticated refuses credentials that are missing, wrong or expired.
	ErrUnauthenticated = errors.New("not authenticated")
	// ErrUnavailable says that credentials could not be checked just now.
	ErrUnavailable = errors.New("cannot check credentials now")
)

// The methods of authentication, under Pulsar's names.
const (
	Token       = "token"
	Basic       = "basic"
	Certificate = "tls"
)

// Settings say who is let in. Each is the flag that errors name. Authentication
// is on if they give any way to prove a role.
type Settings struct {
	// These four are files.
	JWTSecret, JWTPublicKey, Htpasswd, TLSClientCA string
	// OIDCKeys is the URL of the issuer's keys, which saves discovering it.
	OIDCIssuer, OIDCAudience, OIDCKeys string
	// RoleClaim is the claim of a token that holds its role; by default "sub".
	RoleClaim string
	// AnonymousRole is given to clients without credentials, which are else refused.
	AnonymousRole string
	Superusers    []string
}

func (s Settings) tokens() bool {
	return s.JWTSecret != "" || s.JWTPublicKey != "" || s.OIDCIssuer != ""
}

// On reports whether clients are authenticated.
func (s Settings) On() bool { return s.tokens() || s.Htpasswd != "" || s.TLSClientCA != "" }

// Methods names the flags that turn authentication on, for errors.
const Methods = "--jwt-secret, --jwt-public-key, --oidc-issuer, --htpasswd or --tls-client-ca"

func (s Settings) check() error {
	switch {
	case !s.On() && len(s.Superusers) > 0:
		return errors.New("--superusers needs a way to authenticate: " + Methods)
	case !s.On() && s.AnonymousRole != "":
		return errors.New("--anonymous-role needs a way for the others to authenticate: " + Methods)
	case s.On() && len(s.Superusers) == 0:
		return errors.New("with authentication on, --superusers must name a role, or nobody could grant anything")
	case slices.Contains(s.Superusers, s.AnonymousRole) && s.AnonymousRole != "":
		return fmt.Errorf("--anonymous-role %s is one of --superusers, which would let anyone do anything", s.AnonymousRole)
	case (s.OIDCIssuer == "") != (s.OIDCAudience == ""):
		return errors.New("--oidc-issuer and --oidc-audience go together")
	case s.OIDCKeys != "" && s.OIDCIssuer == "":
		return errors.New("--oidc-keys needs --oidc-issuer")
	case s.RoleClaim != "" && !s.tokens():
		return errors.New("--role-claim needs --jwt-secret, --jwt-public-key or --oidc-issuer")
	}
	for flag, address := range map[string]string{"--oidc-issuer": s.OIDCIssuer, "--oidc-keys": s.OIDCKeys} {
		if err := checkKeyURL(address); address != "" && err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
	}
	for _, role := range s.Superusers {
		if err := checkRole(role); err != nil {
			return fmt.Errorf("--superusers: %w", err)
		}
	}
	if err := checkRole(s.AnonymousRole); s.AnonymousRole != "" && err != nil {
		return fmt.Errorf("--anonymous-role: %w", err)
	}
	return nil
}

func checkRole(role string) error { return names.CheckText("role", role) }

// Identity is who a client has proved to be. The zero value may do nothing.
type Identity struct {
	// Role is empty while authentication is off, when everyone is Super.
	Role  string
	Super bool
	// Method is how the role was proved; empty for the anonymous role.
	Method string
	// Expires is when the proof ends; zero if it never does.
	Expires time.Time
}

// Append encodes the role for another node, which takes this node's word for it.
func (id Identity) Append(b []byte) []byte {
	var super uint64
	if id.Super {
		super = 1
	}
	return varint.AppendBlob(varint.AppendBlob(varint.Append(b, super), id.Role), id.Method)
}

// ReadIdentity reads what Identity.Append wrote.
func ReadIdentity(d *varint.Decoder) Identity {
	return Identity{Super: d.Number() == 1, Role: string(d.Blob()), Method: string(d.Blob())}
}

// Credentials are what a client shows.
type Credentials struct {
	// Method is Token or Basic, with the token or "user:password" in Data, or
	// Certificate. Empty or "none" means the certificate, if there is one.
	Method, Data string
	// TLS is nil on a plain connection.
	TLS *tls.ConnectionState
}

// Authenticator turns credentials into identities. A nil one is off.
type Authenticator struct {
	settings  Settings
	keys      []*followed[keys]
	passwords *followed[*passwords]
	issuer    *issuer
}

// NewAuthenticator checks the settings and reads their files. It returns nil if
// authentication is off. ServerTLS reads TLSClientCA.
func NewAuthenticator(s Settings, logger *slog.Logger) (_ *Authenticator, err error) {
	if err := s.check(); err != nil || !s.On() {
		return nil, err
	}
	s.RoleClaim = cmp.Or(s.RoleClaim, "sub")
	a := &Authenticator{settings: s}
	for _, source := range []struct {
		flag, path string
		parse      func(...[]byte) (keys, error)
	}{{"--jwt-secret", s.JWTSecret, parseSecret}, {"--jwt-public-key", s.JWTPublicKey, parsePublicKeys}} {
		if source.path == "" {
			continue
		}
		file, err := follow(logger, source.parse, source.path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.flag, err)
		}
		a.keys = append(a.keys, file)
	}
	if s.Htpasswd != "" {
		if a.passwords, err = follow(logger, parsePasswords, s.Htpasswd); err != nil {
			return nil, fmt.Errorf("--htpasswd: %w", err)
		}
	}
	if s.OIDCIssuer != "" {
		a.issuer = newIssuer(s, http.DefaultTransport, logger)
	}
	return a, nil
}

// Authenticate returns who showed the credentials. Wrong ones are refused, and
// never fall back to the certificate or the anonymous role. Its errors wrap
// ErrUnauthenticated or ErrUnavailable.
func (a *Authenticator) Authenticate(ctx context.Context, c Credentials) (Identity, error) {
	if a == nil {
		return Identity{Super: true}, nil
	}
	id, err := a.identify(ctx, c)
	if err == nil {
		err = checkRole(id.Role)
	}
	switch {
	case errors.Is(err, ErrUnavailable):
		return Identity{}, err
	case err != nil:
		return Identity{}, fmt.Errorf("%w: %.300s", ErrUnauthenticated, err.Error())
	}
	id.Super = slices.Contains(a.settings.Superusers, id.Role)
	return id, nil
}

func (a *Authenticator) identify(ctx context.Context, c Credentials) (id Identity, err error) {
	id.Method = c.Method
	unstated := c.Method == "" || c.Method == "none"
	switch {
	case c.Method == Token && a.settings.tokens():
		id.Role, id.Expires, err = a.verifyToken(ctx, c.Data)
	case c.Method == Basic && a.passwords != nil:
		id.Role, err = a.passwords.get().verify(ctx, c.Data)
	case (unstated || c.Method == Certificate) && c.TLS != nil && len(c.TLS.VerifiedChains) > 0:
		leaf := c.TLS.VerifiedChains[0][0]
		id = Identity{Role: leaf.Subject.CommonName, Method: Certificate, Expires: leaf.NotAfter}
		if id.Role == "" {
			err = errors.New("the client certificate has no common name to be its role")
		} else if !time.Now().Before(id.Expires) {
			err = errors.New("the client certificate has expired")
		}
	case c.Method == Certificate && a.settings.TLSClientCA != "":
		err = errors.New("the connection has no client certificate from a trusted authority")
	case !unstated:
		err = fmt.Errorf("the method %.40q is not accepted here", c.Method)
	case a.settings.AnonymousRole == "":
		err = errors.New("credentials are needed here")
	default:
		id = Identity{Role: a.settings.AnonymousRole}
	}
	return id, err
}

// Challenge is the WWW-Authenticate header for a client that was refused.
func (a *Authenticator) Challenge() string {
	if a != nil && a.passwords != nil {
		return `Basic realm="longhaul", charset="UTF-8"`
	}
	return `Bearer realm="longhaul"`
}
