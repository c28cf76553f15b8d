// Package authtest makes keys, certificates and tokens for tests.
package authtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

// Keys are a certificate authority and a secret for tokens.
type Keys struct {
	// CA and Secret are files.
	CA, Secret string

	t           testing.TB
	dir         string
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// New returns fresh keys, whose files last until the test ends.
func New(t testing.TB) *Keys {
	k := &Keys{t: t, dir: t.TempDir()}
	k.CA, _ = k.issue(&x509.Certificate{Subject: pkix.Name{CommonName: "authority"}, IsCA: true, BasicConstraintsValid: true})
	k.Secret = k.Write("secret", auth.NewSecret())
	return k
}

// Write makes or replaces a file, and returns its path.
func (k *Keys) Write(name string, content []byte) string {
	path := filepath.Join(k.dir, name)
	require.NoError(k.t, os.WriteFile(path, content, 0o600))
	return path
}

// Issue writes a certificate for a role or for a server on 127.0.0.1, and its key.
func (k *Keys) Issue(name string) (cert, key string) {
	return k.issue(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
}

func (k *Keys) issue(template *x509.Certificate) (cert, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(k.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	if k.key == nil {
		k.certificate, k.key = template, private
	}
	der, err := x509.CreateCertificate(rand.Reader, template, k.certificate, private.Public(), k.key)
	require.NoError(k.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(k.t, err)
	name := template.Subject.CommonName
	return k.Write(name+".pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		k.Write(name+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

// TLS returns the configuration of a client that trusts the authority. Unless the
// role is empty, it has a certificate for that.
func (k *Keys) TLS(role string) *tls.Config {
	var cert, key string
	if role != "" {
		cert, key = k.Issue(role)
	}
	config, err := auth.ClientTLS(k.CA, cert, key)
	require.NoError(k.t, err)
	return config
}

// Token returns a token for a role, which never expires.
func (k *Keys) Token(role string) string { return k.TokenUntil(role, time.Time{}) }

// TokenUntil returns a token for a role.
func (k *Keys) TokenUntil(role string, expires time.Time) string {
	signer, err := auth.SecretSigner(k.Secret)
	require.NoError(k.t, err)
	token, err := signer.Sign(role, expires)
	require.NoError(k.t, err)
	return token
}
