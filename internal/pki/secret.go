package pki

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
)

// Secret returns 256 bits as text, derived from the authority's key for one
// purpose. Every member gets the same, and it does not give the key away.
func (a *Authority) Secret(purpose string) (string, error) {
	key, err := x509.MarshalPKCS8PrivateKey(a.pair.PrivateKey)
	if err != nil {
		return "", err
	}
	secret, err := hkdf.Key(sha256.New, key, nil, purpose, sha256.Size)
	return hex.EncodeToString(secret), err
}
