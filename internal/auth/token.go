package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const maxToken = 32 << 10

// verifyToken returns a token's role and expiry. The library pairs algorithms
// with types of key, so a public key cannot be passed off as a secret.
func (a *Authenticator) verifyToken(ctx context.Context, token string) (role string, expires time.Time, err error) {
	if len(token) > maxToken {
		return "", expires, fmt.Errorf("the token is longer than %d bytes", maxToken)
	}
	token = strings.TrimSpace(token)
	claims, err := Claims(token)
	if err != nil {
		return "", expires, err
	}
	var set jwt.VerificationKeySet
	for _, file := range a.keys {
		set.Keys = append(set.Keys, file.get()...)
	}
	if issuer, _ := claims["iss"].(string); a.issuer != nil && (issuer == a.settings.OIDCIssuer || len(set.Keys) == 0) {
		err = a.issuer.verify(ctx, token)
	} else if _, err = jwt.Parse(token, func(*jwt.Token) (any, error) { return set, nil }); errors.Is(err, jwt.ErrTokenSignatureInvalid) {
		err = errors.New("the token was not signed with a key that is trusted here")
	}
	if err != nil {
		return "", expires, err
	}
	if role, _ = claims[a.settings.RoleClaim].(string); role == "" {
		return "", expires, fmt.Errorf("the token names no role in its %q claim", a.settings.RoleClaim)
	}
	at, err := jwt.MapClaims(claims).GetExpirationTime()
	if at != nil {
		expires = at.Time
	}
	return role, expires, err
}

// Claims returns what a token says, without verifying it.
func Claims(token string) (map[string]any, error) {
	claims := jwt.MapClaims{}
	if _, _, err := jwt.NewParser().ParseUnverified(token, claims); err != nil {
		return nil, errors.New("the token is not a JWT")
	}
	return claims, nil
}

// Signer makes tokens.
type Signer struct {
	method jwt.SigningMethod
	key    any
}

// SecretSigner signs with the shared secret in a file.
func SecretSigner(path string) (Signer, error) {
	file, err := follow(nil, parseSecret, path)
	if err != nil {
		return Signer{}, err
	}
	return Signer{jwt.SigningMethodHS256, file.value[0]}, nil
}

// ReadSecret returns the shared secret in a file.
func ReadSecret(path string) ([]byte, error) {
	file, err := follow(nil, parseSecret, path)
	if err != nil {
		return nil, err
	}
	return file.value[0].([]byte), nil
}

// KeySigner signs with the private key in a file.
func KeySigner(path string) (Signer, error) {
	file, err := follow(nil, func(contents ...[]byte) (Signer, error) {
		key, err := parsePrivateKey(blocks(contents[0])[0])
		if err != nil {
			return Signer{}, err
		}
		method, err := methodOf(key.Public())
		return Signer{method, key}, err
	}, path)
	return file.value, err
}

// Sign returns a token for a role. With a zero time it never expires.
func (s Signer) Sign(role string, expires time.Time) (string, error) {
	if err := checkRole(role); err != nil {
		return "", err
	}
	claims := jwt.RegisteredClaims{Subject: role}
	if !expires.IsZero() {
		claims.ExpiresAt = jwt.NewNumericDate(expires)
	}
	return jwt.NewWithClaims(s.method, claims).SignedString(s.key)
}
