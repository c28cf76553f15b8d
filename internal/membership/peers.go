package membership

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// knockService takes a knock and answers with an opening, both as JSON. It is the
// way in for nodes that start unattended, and share a secret that was made before
// the cluster was.
//
// The secret is never sent. Each side sends its MAC of the authority that the
// session's TLS has proved, so a stranger who answers in a member's place gets a
// proof that is good only with himself, and cannot give one.
const knockService = "knock/1"

type knock struct {
	Proof    []byte `json:"proof"`
	Cluster  string `json:"cluster,omitempty"`
	Name     string `json:"name"`
	Instance string `json:"instance"`
}

type opening struct {
	Proof   []byte          `json:"proof"`
	Welcome json.RawMessage `json:"welcome"`
}

func prove(secret []byte, side string, authority pki.Fingerprint) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("longhaul " + knockService + " " + side + " " + string(authority)))
	return mac.Sum(nil)
}

var (
	// ErrNoAnswer says that no node is at any of the addresses.
	ErrNoAnswer = errors.New("no node answers")
	// ErrNotAdmitted says that a cluster has turned the node away.
	ErrNotAdmitted = errors.New("the cluster does not admit this node")
)

// Applicant is a node that wants to join with a secret. An empty Cluster stands for any.
type Applicant struct {
	Secret                  []byte
	Cluster, Name, Instance string
}

// Knock asks the nodes at some addresses to admit the applicant, and returns the
// name of their cluster. After any error but ErrNotAdmitted it is worth asking again.
func (a Applicant) Knock(ctx context.Context, addresses []string, logger *slog.Logger) (cluster string, _ Welcome, _ error) {
	endpoint, err := transport.Listen(transport.Options{Logger: logger})
	if err != nil {
		return "", Welcome{}, err
	}
	defer endpoint.Close()
	// Dialling is what takes long when a node is away. Asking has effects, so it goes in turn.
	sessions, failures := make([]*transport.Session, len(addresses)), make([]error, len(addresses))
	var dialling sync.WaitGroup
	for i, address := range addresses {
		dialling.Go(func() {
			sessions[i], failures[i] = endpoint.Dial(ctx, address, transport.DialOptions{Authority: transport.AnyAuthority})
		})
	}
	dialling.Wait()

	answered, refusals := 0, 0
	for i, session := range sessions {
		if session == nil {
			continue
		}
		welcome, err := a.knockAt(ctx, session)
		if err == nil {
			return session.Peer().Cluster, welcome, nil
		}
		answered++
		if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.Code == transport.CodeDenied {
			refusals++
		}
		failures[i] = fmt.Errorf("%s: %w", addresses[i], err)
	}
	switch err = errors.Join(failures...); {
	case answered == 0:
		err = fmt.Errorf("%w:\n%w", ErrNoAnswer, err)
	case refusals == answered:
		err = fmt.Errorf("%w:\n%w", ErrNotAdmitted, err)
	}
	return "", Welcome{}, err
}

func (a Applicant) knockAt(ctx context.Context, session *transport.Session) (welcome Welcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	authority := session.Peer().Authority
	request, err := json.Marshal(knock{prove(a.Secret, "applicant", authority), a.Cluster, a.Name, a.Instance})
	if err != nil {
		return welcome, err
	}
	body, err := session.Call(ctx, knockService, transport.Control, request)
	if err != nil {
		return welcome, err
	}
	var answer opening
	if json.Unmarshal(body, &answer) != nil || !hmac.Equal(answer.Proof, prove(a.Secret, "member", authority)) {
		return welcome, denied("it does not know the join secret")
	}
	return welcome, json.Unmarshal(answer.Welcome, &welcome)
}

func (r *Roster) open(ctx context.Context, _ *transport.Session, body []byte) ([]byte, error) {
	var request knock
	secret, authority := r.options.JoinSecret, r.options.Authority
	switch err := json.Unmarshal(body, &request); {
	case err != nil:
		return nil, denied("malformed request: %v", err)
	case len(secret) == 0:
		return nil, denied("it runs without --join-secret")
	case !hmac.Equal(request.Proof, prove(secret, "applicant", authority.Fingerprint())):
		return nil, denied("it has another --join-secret")
	case request.Cluster != "" && request.Cluster != authority.Cluster():
		return nil, denied("it is in cluster %s, not %s", authority.Cluster(), request.Cluster)
	}
	welcome, err := r.welcome(ctx, joinRequest{Name: request.Name, Instance: request.Instance})
	if err != nil {
		return nil, err
	}
	return json.Marshal(opening{prove(secret, "member", authority.Fingerprint()), welcome})
}
