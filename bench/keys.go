package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/pki"
)

// tlsKeys are the PEM files that every server shows, and what its clients trust.
type tlsKeys struct {
	certificate, key, both string
	trust                  *tls.Config
}

func newTLSKeys(dir string) (*tlsKeys, error) {
	const host = "127.0.0.1"
	authority, err := pki.NewAuthority("bench")
	if err != nil {
		return nil, err
	}
	identity, err := authority.Issue("server", []string{host})
	if err != nil {
		return nil, err
	}
	pair := identity.Certificate()
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	k := &tlsKeys{
		certificate: filepath.Join(dir, "certificate.pem"), key: filepath.Join(dir, "key.pem"), both: filepath.Join(dir, "both.pem"),
		trust: &tls.Config{RootCAs: identity.Roots(), ServerName: host},
	}
	return k, errors.Join(os.WriteFile(k.certificate, certificate, 0o600), os.WriteFile(k.key, key, 0o600),
		os.WriteFile(k.both, slices.Concat(key, certificate), 0o600))
}
