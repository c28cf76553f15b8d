package link

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

func sampleInvitation() invitation {
	return invitation{
		Cluster: "b", Addresses: []string{"127.0.0.1:1"}, Authority: "ab12", Secret: "secret",
		Namespaces: []names.Namespace{names.DefaultNamespace}, Expires: time.Unix(1_000_000_000, 0).UTC(),
	}
}

func TestDamagedInvitationIsRefused(t *testing.T) {
	text, err := sampleInvitation().encode()
	require.NoError(t, err)
	parsed, err := parseInvitation("\t" + text + "\r\n")
	require.NoError(t, err)
	require.Equal(t, sampleInvitation(), parsed)
	for at := range len(text) {
		_, err := parseInvitation(text[:at])
		require.ErrorIs(t, err, ErrInvalid)
		_, err = parseInvitation(text[:at] + text[at+1:])
		require.ErrorIs(t, err, ErrInvalid)
	}
}

func TestExpiredInvitationIsRefusedOnBothSidesAndSwept(t *testing.T) {
	ctx, store := t.Context(), metatest.New(t)
	authority, err := pki.NewAuthority("a")
	require.NoError(t, err)
	links, err := meta.NewCachedTable[record](ctx, store, "links")
	require.NoError(t, err)
	m := &Manager{
		o:         Options{Meta: store, Authority: authority},
		addresses: func() []string { return []string{"127.0.0.1:1"} },
		cluster:   "a", links: links, invitations: meta.NewTable[invited](store, "invitations"),
	}
	expired := sampleInvitation()
	text, err := expired.encode()
	require.NoError(t, err)
	_, err = m.Accept(ctx, text)
	require.ErrorContains(t, err, "it expired at 2001-09-09")

	id := invitationID(expired.Secret)
	require.NoError(t, m.invitations.Create(ctx, id, invited{expired.Namespaces, expired.Expires}))
	remote := transport.Peer{Cluster: "b", Authority: expired.Authority}
	require.ErrorIs(t, m.admit(ctx, remote, redemption{Version: protocolVersion, Secret: expired.Secret}), errSpent)
	require.ErrorContains(t, m.admit(ctx, remote, redemption{Version: protocolVersion + 1}), "upgrade the older one")
	require.Empty(t, m.Clusters())

	_, err = m.Invite(ctx, expired.Namespaces)
	require.NoError(t, err)
	_, err = m.invitations.Fetch(ctx, id)
	require.ErrorIs(t, err, meta.ErrNotFound)
}

func TestRefusalsKeepTheirNamesAcrossTheLink(t *testing.T) {
	for name, err := range map[string]error{
		"diverged":          topic.ErrOriginDiverged,
		"refused-by-policy": catalog.ErrPolicy,
		"not-routed":        catalog.ErrNamespaceNotFound,
		"remote-error":      topic.ErrOriginGap,
	} {
		require.Equal(t, name, classify(refusal("b", err)).name())
	}
	require.Equal(t, "local-error", classify(topic.ErrFull).name())
}
