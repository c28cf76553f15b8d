package link

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// invited is an invitation that is not used yet, as metadata keeps it.
type invited struct {
	Namespaces []names.Namespace `json:"namespaces"`
	Expires    time.Time         `json:"expires"`
}

// redemption is the request of pairService. TLS says who sends it.
type redemption struct {
	Version   int      `json:"version"`
	Secret    string   `json:"secret"`
	Addresses []string `json:"addresses"`
}

// pairErrors are the errors that pairService tells by their codes.
var pairErrors = map[transport.Code]error{
	transport.CodeService + 1: ErrInvalid,
	transport.CodeService + 2: ErrConflict,
}

var errSpent = fmt.Errorf("%w: it was used already, or has expired; make another with `longhaul link invite`", ErrInvalid)

// Invite returns an invitation that lets one cluster link with this one, once,
// within InvitationLifetime. The link reaches only the namespaces given, which
// need not exist yet.
func (m *Manager) Invite(ctx context.Context, namespaces []names.Namespace) (string, error) {
	i := invitation{
		Cluster: m.cluster, Addresses: m.addresses(), Authority: m.o.Authority.Fingerprint(), Secret: rand.Text(),
		Namespaces: union(namespaces, nil), Expires: time.Now().Add(InvitationLifetime).UTC().Truncate(time.Second),
	}
	if err := i.check(); err != nil {
		return "", err
	}
	earlier, err := m.invitations.Scan(ctx, "")
	if err != nil {
		return "", err
	}
	ops := []meta.Op{m.invitations.Put(invitationID(i.Secret), invited{i.Namespaces, i.Expires})}
	for _, item := range earlier {
		if time.Now().After(item.Value.Expires) && len(ops) < meta.MaxOps {
			ops = append(ops, m.invitations.Remove(item.Key))
		}
	}
	if _, err := m.o.Meta.Commit(ctx, nil, ops...); err != nil {
		return "", err
	}
	return i.encode()
}

// Accept links this cluster with the one that made the invitation, and returns
// its name. If they are linked already, the namespaces are added to the link.
// After a failure it may be tried again with the same invitation.
func (m *Manager) Accept(ctx context.Context, text string) (string, error) {
	i, err := parseInvitation(text)
	if err != nil {
		return "", err
	}
	id := invitationID(i.Secret)
	known, err := m.admissible(ctx, i.Cluster, i.Authority)
	switch {
	case err != nil:
		return "", err
	case known.Value.Invitation == id:
		return "", fmt.Errorf("%w: it was used already, to make the link with %s", ErrInvalid, i.Cluster)
	case time.Now().After(i.Expires):
		return "", fmt.Errorf("%w: it expired at %s; make another with `longhaul link invite`", ErrInvalid, i.Expires.Format(time.RFC3339))
	}
	if err := m.present(ctx, i); err != nil {
		return "", err
	}
	if err := m.save(ctx, i.Cluster, record{Authority: i.Authority, Addresses: i.Addresses, Namespaces: i.Namespaces, Invitation: id}, nil); err != nil {
		return "", err
	}
	return i.Cluster, nil
}

// present redeems an invitation at the cluster that made it.
func (m *Manager) present(ctx context.Context, i invitation) error {
	session, err := m.dial(ctx, i.Addresses, i.Authority)
	if err != nil {
		return fmt.Errorf("%w %s at %s: %w; check its --peer-listen and --advertise-peer, or make the invitation on this side",
			ErrUnreachable, i.Cluster, strings.Join(i.Addresses, ", "), err)
	}
	defer session.Close(errors.New("pairing is over"))
	if name := session.Peer().Cluster; name != i.Cluster {
		return fmt.Errorf("%w: it names cluster %s, but leads to cluster %s", ErrInvalid, i.Cluster, name)
	}
	_, err = call[struct{}](ctx, session, pairService, redemption{protocolVersion, i.Secret, m.addresses()})
	if told := (*transport.Error)(nil); errors.As(err, &told) && pairErrors[told.Code] != nil {
		return fmt.Errorf("%w: cluster %s answers: %s", pairErrors[told.Code], i.Cluster, told.Text)
	} else if err != nil {
		return fmt.Errorf("%w %s: %w", ErrUnreachable, i.Cluster, err)
	}
	return nil
}

// redeem answers pairService.
func (m *Manager) redeem(ctx context.Context, s *transport.Session, request redemption) (struct{}, error) {
	err := m.admit(ctx, s.Peer(), request)
	for code, kind := range pairErrors {
		if errors.Is(err, kind) {
			return struct{}{}, &transport.Error{Code: code, Text: strings.TrimPrefix(err.Error(), kind.Error()+": ")}
		}
	}
	return struct{}{}, err
}

func (m *Manager) admit(ctx context.Context, remote transport.Peer, request redemption) error {
	if err := errors.Join(checkVersion(request.Version), names.Check("cluster", remote.Cluster), checkAddresses(request.Addresses)); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	id := invitationID(request.Secret)
	open, err := m.invitations.Fetch(ctx, id)
	switch {
	case errors.Is(err, meta.ErrNotFound):
		// The cluster that used it may ask again: its answer may have been lost.
		if link, _ := m.links.Get(remote.Cluster); link.Value.Invitation == id && link.Value.Authority == remote.Authority {
			return nil
		}
		return errSpent
	case err != nil:
		return err
	case time.Now().After(open.Value.Expires):
		return errSpent
	}
	return m.save(ctx, remote.Cluster, record{Authority: remote.Authority, Addresses: request.Addresses, Namespaces: open.Value.Namespaces, Invitation: id}, &open)
}

// admissible checks that a cluster may be linked under its name, and returns
// the link that it has already, if any.
func (m *Manager) admissible(ctx context.Context, cluster string, authority pki.Fingerprint) (meta.Item[record], error) {
	known, err := m.links.Fetch(ctx, cluster)
	switch {
	case authority == m.o.Authority.Fingerprint():
		return known, fmt.Errorf("%w: this cluster made the invitation; accept it on the other one", ErrConflict)
	case cluster == m.cluster:
		return known, fmt.Errorf("%w: both clusters are named %s; start one with another --cluster and a new data directory", ErrConflict, cluster)
	case errors.Is(err, meta.ErrNotFound):
		return known, nil
	case err == nil && known.Value.Authority != authority:
		return known, fmt.Errorf("%w: %s is linked with a different cluster named %s; if that one is gone, run `longhaul link remove %[3]s` on %[2]s",
			ErrConflict, m.cluster, cluster)
	}
	return known, err
}

// save records a link, and in the same commit uses up an invitation, if given.
func (m *Manager) save(ctx context.Context, cluster string, link record, spend *meta.Item[invited]) error {
	for {
		known, err := m.admissible(ctx, cluster, link.Authority)
		if err != nil {
			return err
		}
		merged := link
		merged.Paused, merged.Limit = known.Value.Paused, known.Value.Limit
		merged.Namespaces = union(link.Namespaces, known.Value.Namespaces)
		guards, ops := []meta.Guard{m.links.At(cluster, known.Revision)}, []meta.Op{m.links.Put(cluster, merged)}
		if spend != nil {
			guards, ops = append(guards, m.invitations.At(spend.Key, spend.Revision)), append(ops, m.invitations.Remove(spend.Key))
		}
		if _, err = m.o.Meta.Commit(ctx, guards, ops...); !errors.Is(err, meta.ErrConflict) {
			m.reconcile()
			return err
		}
		if spend != nil {
			if _, err := m.invitations.Fetch(ctx, spend.Key); errors.Is(err, meta.ErrNotFound) {
				return errSpent
			}
		}
	}
}

// brokerAddresses are those that this cluster gives to others.
func (m *Manager) brokerAddresses() (all []string) {
	for _, node := range m.brokers() {
		all = append(all, node.PeerAddress)
	}
	return all[:min(len(all), maxAddresses)]
}

func checkVersion(version int) error {
	if version != protocolVersion {
		return fmt.Errorf("one cluster speaks version %d of the link protocol and the other %d; upgrade the older one", version, protocolVersion)
	}
	return nil
}
