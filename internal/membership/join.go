package membership

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// joinService takes a joinRequest and answers with a Welcome, both as JSON.
const joinService = "join/1"

const joinTimeout = 20 * time.Second

type joinRequest struct {
	Secret   string `json:"secret"`
	Name     string `json:"name"`
	Instance string `json:"instance"`
}

// Welcome is what a node needs to become a member.
type Welcome struct {
	// Authority is the cluster's, with its key, as PEM.
	Authority []byte `json:"authority"`
	// Generation is the cluster's.
	Generation uint64 `json:"generation,omitempty"`
	// Etcd are the URLs of an external etcd; if there are none, Voters are the
	// peer URLs of the nodes with the meta role.
	Etcd   []string `json:"etcd,omitempty"`
	Voters []string `json:"voters,omitempty"`
}

// Voters lists the URLs at which an embedded etcd's members answer.
func Voters(v *netmap.View) []string {
	var urls []string
	for _, n := range v.Where(func(n *netmap.Node) bool { return n.Has(netmap.Meta) }) {
		urls = append(urls, PeerURL(n.PeerAddress))
	}
	return urls
}

// PeerURL is a node's peer address as etcd knows it.
func PeerURL(address string) string { return "https://" + address }

// Join shows a token to the cluster, for a node of this name and instance.
func Join(ctx context.Context, token Token, name, instance string, logger *slog.Logger) (Welcome, error) {
	endpoint, err := transport.Listen(transport.Options{Logger: logger})
	if err != nil {
		return Welcome{}, err
	}
	defer endpoint.Close()
	request, err := json.Marshal(joinRequest{Secret: token.Secret, Name: name, Instance: instance})
	if err != nil {
		return Welcome{}, err
	}
	var failures error
	for _, address := range token.Addresses {
		welcome, err := ask(ctx, endpoint, address, token, request)
		if refusal := (*transport.Error)(nil); errors.As(err, &refusal) && refusal.Code == transport.CodeDenied {
			return Welcome{}, fmt.Errorf("cluster %s does not admit this node: %w", token.Cluster, err)
		} else if err == nil {
			return welcome, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", address, err))
	}
	return Welcome{}, fmt.Errorf("cannot reach cluster %s at the token's addresses; its nodes need --peer-listen and --advertise set to addresses that this machine can reach:\n%w", token.Cluster, failures)
}

func ask(ctx context.Context, endpoint *transport.Endpoint, address string, token Token, request []byte) (welcome Welcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	session, err := endpoint.Dial(ctx, address, transport.DialOptions{Authority: token.Authority})
	if err != nil {
		return welcome, err
	}
	answer, err := session.Call(ctx, joinService, transport.Control, request)
	if err != nil {
		return welcome, err
	}
	return welcome, json.Unmarshal(answer, &welcome)
}

func denied(format string, args ...any) error {
	return &transport.Error{Code: transport.CodeDenied, Text: fmt.Sprintf(format, args...)}
}

func (r *Roster) admit(ctx context.Context, _ *transport.Session, body []byte) ([]byte, error) {
	var request joinRequest
	if err := json.Unmarshal(body, &request); err != nil {
		return nil, denied("malformed request: %v", err)
	}
	record, err := r.tokens.Fetch(ctx, secretKey(request.Secret))
	if errors.Is(err, meta.ErrNotFound) || err == nil && time.Now().After(record.Value.Expires) {
		return nil, denied("the token has expired or is unknown; get a new one with `longhaul node token`")
	} else if err != nil {
		return nil, err
	}
	return r.welcome(ctx, request)
}

// welcome admits a node that has shown its right to join.
func (r *Roster) welcome(ctx context.Context, request joinRequest) ([]byte, error) {
	// A node that has lost its disk comes back as a new one under its old name.
	holder, err := r.options.Members.Fetch(ctx, request.Name)
	if err == nil && holder.Value.Instance != request.Instance {
		err = r.remove(ctx, holder.Value, Removal{Force: true})
	}
	if errors.Is(err, ErrRefused) {
		return nil, denied("the name %s belongs to another node, which cannot be replaced: %v", request.Name, err)
	} else if err != nil && !errors.Is(err, meta.ErrNotFound) {
		return nil, err
	}
	return json.Marshal(Welcome{Authority: r.options.Authority.MarshalPEM(), Generation: r.options.Generation, Etcd: r.options.Etcd, Voters: Voters(r.View())})
}
