package node

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

func secured(c *Config) {
	c.Secure, c.Listen, c.HTTPListen, c.TLSListen, c.HTTPSListen = true, Off, Off, "127.0.0.1:0", "127.0.0.1:0"
}

func TestSecureRefusesWhatContradictsIt(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"contradict each other":  func(c *Config) { c.Insecure = true },
		"needs --https-listen":   func(c *Config) { c.HTTPSListen = Off },
		"--role-claim is for":    func(c *Config) { c.Auth.RoleClaim = "role" },
		"--tls-key go together":  func(c *Config) { c.TLSCert = "cert.pem" },
		"--superusers must name": func(c *Config) { c.Auth.Htpasswd = "users" },
	} {
		config := configFor(t, "east-1")
		config.Init = true
		secured(&config)
		change(&config)
		_, err := Start(t.Context(), config)
		require.ErrorIs(t, err, ErrConfig, want)
		require.ErrorContains(t, err, want)
	}
}

func TestSecureRenewsItsFilesAndIsNotForgotten(t *testing.T) {
	t.Parallel()
	config := configFor(t, "east-1")
	config.Init = true
	plain := config
	secured(&config)
	n, err := Start(t.Context(), config)
	require.NoError(t, err)
	defer func() { require.NoError(t, n.Close()) }()
	read := func(name string) string {
		info, err := os.Stat(config.securePath(name))
		require.NoError(t, err)
		require.EqualValues(t, 0o600, info.Mode().Perm(), name)
		text, err := auth.ReadText(config.securePath(name))
		require.NoError(t, err)
		return text
	}
	token, secret, certificate := read(tokenFile), read(secretFile), read(pki.IdentityFile)

	wait, err := n.issueCredentials()
	require.NoError(t, err)
	require.Positive(t, wait)
	require.Equal(t, secret, read(secretFile))
	require.NotEqual(t, certificate, read(pki.IdentityFile))
	for _, token := range []string{token, read(tokenFile)} {
		identity, err := n.authenticator.Authenticate(t.Context(), auth.Credentials{Method: auth.Token, Data: token})
		require.NoError(t, err)
		require.True(t, identity.Super)
	}

	other, err := pki.NewAuthority(n.Cluster())
	require.NoError(t, err)
	foreign, err := other.Secret(tokenPurpose)
	require.NoError(t, err)
	require.NotEqual(t, secret, foreign)

	_, err = Start(t.Context(), plain)
	require.ErrorContains(t, err, "has run with --secure")
}
