//go:build clients

package clients

import (
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// htpasswd gives user app the password "open sesame".
const htpasswd = "app:$apr1$sBIzKmpx$4JMlVpWbvi5naiCZ54Cnr.\n"

// credentials is a directory of keys and certificates, and an OpenID Connect issuer.
type credentials struct {
	t       *testing.T
	dir     string
	issuer  string
	secret  []byte
	signers map[string]*rsa.PrivateKey
}

func newCredentials(t *testing.T) *credentials {
	c := &credentials{t: t, dir: t.TempDir(), secret: []byte(rand.Text() + rand.Text()), signers: map[string]*rsa.PrivateKey{}}
	for _, name := range []string{"public-key", "oidc", "unknown"} {
		c.signers[name] = c.newKey()
	}
	c.write("secret.key", c.secret)
	c.write("htpasswd", []byte(htpasswd))
	c.writePublic("jwt-public.pem", c.signers["public-key"])
	encryption := c.newKey()
	c.writePublic("rsa-public.pem", encryption)
	c.writePEM("rsa-private.pem", "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(encryption), nil)
	c.writeCertificates()
	c.serveIssuer()
	c.write("oauth2.json", c.marshal(map[string]any{"type": "client_credentials", "client_id": "app", "client_secret": "secret", "issuer_url": c.issuer}))
	return c
}

func (c *credentials) file(name string) string { return filepath.Join(c.dir, name) }

func (c *credentials) write(name string, data []byte) {
	require.NoError(c.t, os.WriteFile(c.file(name), data, 0o600))
}

// writePEM takes the two results of an encoder.
func (c *credentials) writePEM(name, kind string, der []byte, err error) {
	require.NoError(c.t, err)
	c.write(name, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func (c *credentials) writePublic(name string, key *rsa.PrivateKey) {
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	c.writePEM(name, "PUBLIC KEY", der, err)
}

func (c *credentials) newKey() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(c.t, err)
	return key
}

func (c *credentials) marshal(value any) []byte {
	data, err := json.Marshal(value)
	require.NoError(c.t, err)
	return data
}

func (c *credentials) writeCertificates() {
	authority := &x509.Certificate{Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	authorityKey := c.newKey()
	issue := func(name string, certificate *x509.Certificate, key *rsa.PrivateKey) {
		certificate.NotBefore, certificate.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, certificate, authority, key.Public(), authorityKey)
		c.writePEM(name+".pem", "CERTIFICATE", der, err)
		der, err = x509.MarshalPKCS8PrivateKey(key)
		c.writePEM(name+"-key.pem", "PRIVATE KEY", der, err)
	}
	issue("ca", authority, authorityKey)
	issue("server", &x509.Certificate{Subject: pkix.Name{CommonName: "localhost"}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, c.newKey())
	issue("client", &x509.Certificate{Subject: pkix.Name{CommonName: "app"}}, c.newKey())
}

var encode = base64.RawURLEncoding.EncodeToString

// token is a JWT that is signed with the secret, or with one of the signers.
func (c *credentials) token(key, role string, life time.Duration) string {
	header := map[string]any{"alg": "RS256"}
	claims := map[string]any{"sub": role, "exp": time.Now().Add(life).Unix()}
	switch key {
	case "secret":
		header["alg"] = "HS256"
	case "oidc":
		header["kid"], claims["iss"], claims["aud"] = key, c.issuer, "longhaul"
	}
	signed := []byte(encode(c.marshal(header)) + "." + encode(c.marshal(claims)))
	if key == "secret" {
		mac := hmac.New(sha256.New, c.secret)
		mac.Write(signed)
		return string(signed) + "." + encode(mac.Sum(nil))
	}
	digest := sha256.Sum256(signed)
	signature, err := rsa.SignPKCS1v15(nil, c.signers[key], crypto.SHA256, digest[:])
	require.NoError(c.t, err)
	return string(signed) + "." + encode(signature)
}

// serveIssuer serves discovery, keys and the client credentials flow, and /mint,
// where a check gets any token that it wants.
func (c *credentials) serveIssuer() {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	c.t.Cleanup(server.Close)
	c.issuer = server.URL
	answer := func(pattern string, reply map[string]any) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(reply) // It fails only if the caller has left.
		})
	}
	answer("GET /.well-known/openid-configuration", map[string]any{
		"issuer": c.issuer, "jwks_uri": c.issuer + "/keys", "token_endpoint": c.issuer + "/token", "id_token_signing_alg_values_supported": []string{"RS256"},
	})
	answer("GET /keys", map[string]any{"keys": []map[string]string{
		{"kty": "RSA", "use": "sig", "alg": "RS256", "kid": "oidc", "n": encode(c.signers["oidc"].N.Bytes()), "e": "AQAB"},
	}})
	answer("POST /token", map[string]any{"access_token": c.token("oidc", "app", time.Hour), "token_type": "Bearer", "expires_in": 3600})
	mux.HandleFunc("GET /mint", func(w http.ResponseWriter, r *http.Request) {
		seconds, _ := strconv.Atoi(r.FormValue("seconds")) // A bad number gives a token that has expired.
		_, _ = io.WriteString(w, c.token(r.FormValue("key"), r.FormValue("role"), time.Duration(seconds)*time.Second))
	})
}

// flags make a node accept all of these credentials.
func (c *credentials) flags() []string {
	return []string{
		"--tls-cert", c.file("server.pem"), "--tls-key", c.file("server-key.pem"), "--tls-client-ca", c.file("ca.pem"),
		"--jwt-secret", c.file("secret.key"), "--jwt-public-key", c.file("jwt-public.pem"),
		"--oidc-issuer", c.issuer, "--oidc-audience", "longhaul", "--htpasswd", c.file("htpasswd"), "--superusers", "admin",
	}
}
