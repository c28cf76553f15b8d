package auth

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/golang-jwt/jwt/v5"
)

const (
	// minSecret is what RFC 7518 asks of a key for HS256, in bytes.
	minSecret  = 32
	minRSABits = 2048
	// base64Secret is how Pulsar's settings write a binary secret as text.
	base64Secret = "data:;base64,"
)

// keys are what tokens are verified with. The first secret is the one to sign with.
type keys = []jwt.VerificationKey

// parseSecret takes binary content as it is, and text without the space around
// it. Pulsar signs with the whole file, line end included, so that is good too.
func parseSecret(contents ...[]byte) (keys, error) {
	whole := contents[0]
	secret := whole
	if text := bytes.TrimSpace(decoded(whole)); isText(whole, text) {
		secret = text
	}
	if encoded, ok := bytes.CutPrefix(secret, []byte(base64Secret)); ok {
		var err error
		if secret, err = base64.StdEncoding.DecodeString(string(encoded)); err != nil {
			return nil, fmt.Errorf("what follows %q is not base64", base64Secret)
		}
		whole = secret
	}
	switch {
	case bytes.Contains(secret, []byte("-----BEGIN ")):
		return nil, errors.New("it is a PEM key, not a shared secret")
	case len(secret) < minSecret:
		return nil, fmt.Errorf("the secret has %d bytes and needs at least %d; make one with 'longhaul token secret'", len(secret), minSecret)
	case len(secret) == len(whole):
		return keys{secret}, nil
	}
	return keys{secret, whole}, nil
}

// isText tells a typed secret from random bytes. Those can start like UTF-16 by
// chance, and nearly any bytes are valid there, so of that only ASCII counts.
func isText(whole, text []byte) bool {
	utf := utf8.Valid(whole)
	return !bytes.ContainsFunc(text, func(r rune) bool {
		return !utf && r > unicode.MaxASCII || unicode.IsControl(r) && !unicode.IsSpace(r)
	})
}

// blocks returns the DER in a file's PEM blocks, or else the file itself.
func blocks(content []byte) (all [][]byte) {
	for block, rest := pem.Decode(decoded(content)); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PARAMETERS") {
			all = append(all, block.Bytes)
		}
	}
	if all == nil {
		return [][]byte{content}
	}
	return all
}

// parsePublicKeys reads one key in DER, as Pulsar's tool writes it, or any
// number of keys and certificates in PEM.
func parsePublicKeys(contents ...[]byte) (all keys, _ error) {
	for _, der := range blocks(contents[0]) {
		var key crypto.PublicKey
		if k, err := x509.ParsePKIXPublicKey(der); err == nil {
			key = k
		} else if k, err := x509.ParsePKCS1PublicKey(der); err == nil {
			key = k
		} else if certificate, err := x509.ParseCertificate(der); err == nil {
			key = certificate.PublicKey
		} else if _, err := parsePrivateKey(der); err == nil {
			return nil, errors.New("it holds a private key, and only the public one belongs here")
		} else {
			return nil, errors.New("it is not a public key in PEM or DER")
		}
		if _, err := methodOf(key); err != nil {
			return nil, err
		}
		all = append(all, key)
	}
	return all, nil
}

func parsePrivateKey(der []byte) (crypto.Signer, error) {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	key, _ := x509.ParsePKCS8PrivateKey(der) // nil is no Signer
	if signer, ok := key.(crypto.Signer); ok {
		return signer, nil
	}
	return nil, errors.New("it is not an unencrypted private key in PEM or DER")
}

// methodOf returns the usual algorithm for a key, or why the key will not do.
func methodOf(key crypto.PublicKey) (jwt.SigningMethod, error) {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < minRSABits {
			return nil, fmt.Errorf("the RSA key has %d bits and needs at least %d", bits, minRSABits)
		}
		return jwt.SigningMethodRS256, nil
	case *ecdsa.PublicKey:
		curves := map[elliptic.Curve]jwt.SigningMethod{
			elliptic.P256(): jwt.SigningMethodES256, elliptic.P384(): jwt.SigningMethodES384, elliptic.P521(): jwt.SigningMethodES512,
		}
		if method, ok := curves[key.Curve]; ok {
			return method, nil
		}
	case ed25519.PublicKey:
		return jwt.SigningMethodEdDSA, nil
	}
	return nil, errors.New("the key must be RSA, Ed25519, or ECDSA on P-256, P-384 or P-521")
}

// NewSecret returns the content of a new secret file. It is text without a line
// end, so that every tool reads the same secret from it.
func NewSecret() []byte { return []byte(rand.Text() + rand.Text()) }

// NewKeyPair returns a new ECDSA P-256 key in PEM, and its public half.
func NewKeyPair() (private, public []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if private, err = x509.MarshalPKCS8PrivateKey(key); err != nil {
		return nil, nil, err
	}
	public, err = x509.MarshalPKIXPublicKey(key.Public())
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), err
}
