package node

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// It only checks settings, and opens no listener.
func TestOnlyAuthenticationLetsListenersLeaveLoopback(t *testing.T) {
	c := configFor(t, "east-1")
	c.HTTPSListen, c.TLSCert, c.TLSKey = "192.0.2.1:8443", "cert", "key"
	require.ErrorContains(t, c.check(), "--https-listen 192.0.2.1:8443 would let anyone")
	c.Auth.JWTSecret = "secret"
	require.NoError(t, c.check())
}
