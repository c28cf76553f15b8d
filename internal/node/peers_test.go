package node

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

func TestJoiningWithASecret(t *testing.T) {
	t.Parallel()
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "join.key")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	secret := strings.Repeat("s", 32)
	vacant, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, vacant.Close())
	settings := func(name string) Config {
		c := configFor(t, name)
		c.Init, c.Cluster, c.Peers, c.JoinSecret = true, "shop", []string{vacant.Addr().String()}, file("\ufeff"+secret+"\r\n")
		c.Roles = []netmap.Role{netmap.Broker}
		return c
	}

	early, waiting := make(chan error, 1), settings("west-1")
	var second *Node
	go func() {
		var err error
		second, err = Start(t.Context(), waiting)
		early <- err
	}()
	founder := settings("east-1")
	founder.Roles, founder.PeerListen, founder.JoinSecret = nil, founder.Peers[0], file(secret)
	first := start(t, founder)
	require.NoError(t, <-early)
	defer second.Close()
	require.Equal(t, first.authority.Fingerprint(), second.authority.Fingerprint())

	// It would admit anyone, but does not have the secret.
	authority, err := pki.NewAuthority("shop")
	require.NoError(t, err)
	identity, err := authority.Issue("stranger", nil)
	require.NoError(t, err)
	stranger, err := transport.Listen(transport.Options{Listen: "127.0.0.1:0", Identity: identity, Logger: founder.Logger})
	require.NoError(t, err)
	defer stranger.Close()
	stranger.Register("knock/1", transport.Service{Access: transport.Anyone, Accept: transport.Calls(
		func(_ context.Context, _ *transport.Session, request []byte) ([]byte, error) {
			var answer map[string]any
			if err := json.Unmarshal(request, &answer); err != nil {
				return nil, err
			}
			answer["welcome"] = membership.Welcome{Authority: authority.MarshalPEM()}
			return json.Marshal(answer)
		})})

	for want, change := range map[string]func(*Config){
		"has another --join-secret":     func(c *Config) { c.JoinSecret = file(strings.Repeat("x", 32)) },
		"does not know the join secret": func(c *Config) { c.Peers = []string{stranger.Addr().String()} },
		"is in cluster shop, not other": func(c *Config) { c.Cluster = "other" },
		"needs at least 32":             func(c *Config) { c.JoinSecret = file("short") },
		"--peers needs --join-secret":   func(c *Config) { c.JoinSecret = "" },
		`HOST:PORT, not "east"`:         func(c *Config) { c.Peers = []string{"east"} },
	} {
		config := settings("north-1")
		change(&config)
		_, err := Start(t.Context(), config)
		require.ErrorContains(t, err, want)
	}
}
