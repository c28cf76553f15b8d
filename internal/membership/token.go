package membership

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

// DefaultTokenLifetime is how long a token admits nodes unless told otherwise.
const DefaultTokenLifetime = 24 * time.Hour

// tokenPrefix carries the version of the token's form: JSON in base64.
const tokenPrefix = "lhjoin1."

// maxTokenAddresses keeps a token short in a large cluster.
const maxTokenAddresses = 5

// Token lets any number of nodes join one cluster, until it expires.
type Token struct {
	Cluster   string          `json:"cluster"`
	Authority pki.Fingerprint `json:"authority"`
	Addresses []string        `json:"addresses"`
	Secret    string          `json:"secret"`
}

// tokenRecord is kept under the hash of a token's secret.
type tokenRecord struct {
	Expires time.Time `json:"expires"`
}

func secretKey(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// NewToken makes a token, and forgets those that have expired.
func (r *Roster) NewToken(ctx context.Context, lifetime time.Duration) (token string, expires time.Time, err error) {
	known, err := r.tokens.Scan(ctx, "")
	if err != nil {
		return "", expires, err
	}
	for _, item := range known {
		if time.Now().After(item.Value.Expires) {
			if err := r.tokens.Delete(ctx, item.Key); err != nil {
				return "", expires, err
			}
		}
	}
	v := r.View()
	t := Token{
		Cluster: r.options.Authority.Cluster(), Authority: r.options.Authority.Fingerprint(),
		Addresses: []string{v.Self.PeerAddress}, Secret: rand.Text(),
	}
	for _, n := range v.Where(func(n *netmap.Node) bool { return n != v.Self && n.Reachable && !n.Draining }) {
		if len(t.Addresses) < maxTokenAddresses {
			t.Addresses = append(t.Addresses, n.PeerAddress)
		}
	}
	encoded, err := json.Marshal(t)
	if err != nil {
		return "", expires, err
	}
	expires = time.Now().Add(lifetime).Truncate(time.Second)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(encoded), expires, r.tokens.Create(ctx, secretKey(t.Secret), tokenRecord{expires})
}

// ParseToken reads a token. White space in it, as from pasting, is ignored.
func ParseToken(s string) (Token, error) {
	var t Token
	body, ok := strings.CutPrefix(strings.Join(strings.Fields(s), ""), tokenPrefix)
	if !ok {
		return t, errors.New("that is not a join token: get one with `longhaul node token`")
	}
	encoded, err := base64.RawURLEncoding.DecodeString(body)
	if err != nil || json.Unmarshal(encoded, &t) != nil || len(t.Authority) != 2*sha256.Size || len(t.Addresses) == 0 {
		return t, errors.New("the join token is cut short or damaged: copy all of it")
	}
	return t, nil
}
