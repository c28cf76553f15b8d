package main

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const superuser = "bench"

// keys are made for one run. All but the token are paths.
type keys struct {
	certificate, key string // for TLS
	public, private  string // the same pair, as the client's encryption reads it
	secret, token    string
}

func newKeys(dir string) (*keys, error) {
	pair, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "localhost"
	secret := []byte(rand.Text() + rand.Text())
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, pair.Public(), pair)
	key, keyErr := x509.MarshalPKCS8PrivateKey(pair)
	public, publicErr := x509.MarshalPKIXPublicKey(pair.Public())
	token, tokenErr := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.RegisteredClaims{Subject: superuser}).SignedString(secret)
	err = errors.Join(certificateErr, keyErr, publicErr, tokenErr)
	save := func(name string, data []byte) string {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.WriteFile(path, data, 0o600))
		return path
	}
	block := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	k := &keys{
		certificate: save("certificate.pem", block("CERTIFICATE", certificate)),
		key:         save("key.pem", block("PRIVATE KEY", key)),
		public:      save("public.pem", block("PUBLIC KEY", public)),
		private:     save("private.pem", block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(pair))),
		secret:      save("secret", secret),
		token:       token,
	}
	return k, err
}
