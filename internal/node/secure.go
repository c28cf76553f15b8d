package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// With Config.Secure, the data directory has a folder that holds:
//
//	admin.env      the variables with which the command line reaches this node
//	admin.jwt      a superuser's token
//	jwt.key        the secret that signs tokens, the same on every member
//	authority.pem  what clients trust
//	identity.pem   the key and certificate that clients are shown
const (
	secureFolder  = "secure"
	variablesFile = "admin.env"
	tokenFile     = "admin.jwt"
	secretFile    = "jwt.key"

	tokenPurpose     = "longhaul client tokens 1"
	defaultSuperuser = "admin"
	tokenLifetime    = 30 * 24 * time.Hour
	reissueEvery     = 24 * time.Hour
	reissueRetry     = time.Minute
)

// ownCredentials says what the node provides itself, because the settings do not.
type ownCredentials struct{ certificate, tokens bool }

// fillSecure points the settings that Secure leaves to the node at its own files.
func (c *Config) fillSecure() error {
	if !c.Secure {
		return nil
	}
	c.own = ownCredentials{certificate: c.TLSCert+c.TLSKey == "", tokens: !c.Auth.On()}
	switch {
	case c.Insecure:
		return invalid("--secure and --insecure contradict each other; give only one")
	case c.HTTPSListen == "" || c.HTTPSListen == Off:
		return invalid("--secure needs --https-listen")
	case c.own.tokens && c.Auth.RoleClaim != "":
		return invalid("--role-claim is for tokens of your own making; add --jwt-secret, --jwt-public-key or --oidc-issuer")
	}
	if c.own.certificate {
		c.TLSCert, c.TLSKey = c.securePath(pki.IdentityFile), c.securePath(pki.IdentityFile)
	}
	if c.own.tokens {
		c.Auth.JWTSecret = c.securePath(secretFile)
		if len(c.Auth.Superusers) == 0 {
			c.Auth.Superusers = []string{defaultSuperuser}
		}
	}
	return nil
}

func (c *Config) securePath(name string) string { return filepath.Join(c.DataDir, secureFolder, name) }

// VariablesFile is a shell script that points the command line at this node, as
// a superuser if the node makes its own tokens. It is empty without Config.Secure.
func (n *Node) VariablesFile() string {
	if !n.config.Secure {
		return ""
	}
	return n.config.securePath(variablesFile)
}

// readGivenCredentials reads the credentials before anything starts, unless the
// node first has to make some.
func (n *Node) readGivenCredentials(ctx context.Context) error {
	c := &n.config
	if c.Secure {
		return nil
	}
	if _, err := os.Stat(c.securePath(variablesFile)); err == nil && !c.Auth.On() && !c.Insecure {
		return invalid("the node in %s has run with --secure, and would now let everyone in; give --secure again, or else --insecure", c.DataDir)
	}
	return n.readCredentials(ctx)
}

// secure makes the node's own credentials from the cluster's authority, reads
// them as it would any others, and keeps them fresh.
func (n *Node) secure(ctx context.Context) error {
	if !n.config.Secure {
		return nil
	}
	wait, err := n.issueCredentials()
	if err != nil {
		return err
	}
	n.background(func(ctx context.Context) {
		for {
			if !alarm.Sleep(ctx, wait) {
				return
			}
			if wait, err = n.issueCredentials(); err != nil {
				n.logger.Warn("cannot renew the certificate and token of --secure", "error", err)
				wait = reissueRetry
			}
		}
	})
	return n.readCredentials(ctx)
}

// issueCredentials writes the folder, and says when to do so again.
func (n *Node) issueCredentials() (wait time.Duration, err error) {
	c := &n.config
	folder, err := filepath.Abs(c.securePath(""))
	if err := errors.Join(err, os.MkdirAll(c.securePath(""), 0o700)); err != nil {
		return 0, fmt.Errorf("--secure: %w", err)
	}
	wait, variables := reissueEvery, exportLine("LONGHAUL_URL", n.self.AdminURLTLS)
	if c.own.certificate {
		identity, err := n.authority.Issue(n.dir.Name, c.clientHosts())
		if err != nil {
			return 0, fmt.Errorf("%w: %w", ErrConfig, err)
		}
		if err := identity.Save(folder); err != nil {
			return 0, err
		}
		wait = min(wait, time.Until(identity.Certificate().Leaf.NotAfter)/3)
		variables += exportLine("LONGHAUL_TLS_CA", filepath.Join(folder, pki.AuthorityFile))
	}
	if c.own.tokens {
		if err := n.issueToken(); err != nil {
			return 0, fmt.Errorf("--secure: %w", err)
		}
		variables += exportLine("LONGHAUL_TOKEN", "file:"+filepath.Join(folder, tokenFile))
	}
	return wait, c.writeSecure(variablesFile, variables)
}

func (n *Node) issueToken() error {
	c := &n.config
	secret, err := n.authority.Secret(tokenPurpose)
	if err != nil {
		return err
	}
	if err := c.writeSecure(secretFile, secret); err != nil {
		return err
	}
	signer, err := auth.SecretSigner(c.Auth.JWTSecret)
	if err != nil {
		return err
	}
	token, err := signer.Sign(c.Auth.Superusers[0], time.Now().Add(tokenLifetime))
	if err != nil {
		return err
	}
	return c.writeSecure(tokenFile, token+"\n")
}

// writeSecure replaces a file of the folder with one that only its owner can read.
func (c *Config) writeSecure(name, content string) error {
	return vfs.ReplaceFile(vfs.Disk{}, c.securePath(name), []byte(content))
}

// clientHosts are the names under which clients reach the TLS listeners.
func (c *Config) clientHosts() []string {
	hosts := slices.Clone(c.HTTPHosts)
	for _, p := range c.ports() {
		host, _, _ := net.SplitHostPort(p.address)
		if host = cmp.Or(c.Advertise, host); p.tls && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func exportLine(name, value string) string {
	return fmt.Sprintf("export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
}
