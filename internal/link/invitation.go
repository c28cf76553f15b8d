package link

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

const (
	// InvitationLifetime is how long an invitation can be accepted.
	InvitationLifetime = 24 * time.Hour

	// An invitation's text is this prefix, which holds the version, and then in
	// URL-safe base64 its JSON and the CRC32 of that.
	invitationPrefix = "longhaul-link-1."

	maxAddresses = 256
	// MaxGranted is the most namespaces that one invitation can grant.
	MaxGranted = 1000
)

// invitation is what one cluster's operator hands to another's.
type invitation struct {
	Cluster    string            `json:"cluster"`
	Addresses  []string          `json:"addresses"`
	Authority  pki.Fingerprint   `json:"authority"`
	Secret     string            `json:"secret"`
	Namespaces []names.Namespace `json:"namespaces"`
	Expires    time.Time         `json:"expires"`
}

// invitationID names an invitation in metadata, which never holds the secret.
func invitationID(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func (i invitation) encode() (string, error) {
	body, err := json.Marshal(i)
	body = binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body))
	return invitationPrefix + base64.RawURLEncoding.EncodeToString(body), err
}

// parseInvitation ignores the spaces, line breaks and byte order marks that
// pasting and saving add.
func parseInvitation(text string) (invitation, error) {
	var i invitation
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }), "")
	encoded, ok := strings.CutPrefix(text, invitationPrefix)
	if !ok {
		return i, fmt.Errorf("%w: it must start with %q, as `longhaul link invite` prints it", ErrInvalid, invitationPrefix)
	}
	body, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(body) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(body[:end]) != binary.BigEndian.Uint32(body[end:]) || json.Unmarshal(body[:end], &i) != nil {
		return i, fmt.Errorf("%w: it was cut short or altered; copy all of it again", ErrInvalid)
	}
	if err := i.check(); err != nil {
		return i, err
	}
	i.Namespaces = union(i.Namespaces, nil)
	return i, nil
}

func (i invitation) check() error {
	if err := names.Check("cluster", i.Cluster); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if len(i.Namespaces) == 0 || len(i.Namespaces) > MaxGranted {
		return fmt.Errorf("%w: it must grant 1 to %d namespaces, not %d", ErrInvalid, MaxGranted, len(i.Namespaces))
	}
	for _, ns := range i.Namespaces {
		if _, err := names.ParseNamespace(string(ns)); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	if len(i.Addresses) == 0 {
		return fmt.Errorf("%w: cluster %s takes no peer connections; make the invitation on the other cluster", ErrInvalid, i.Cluster)
	}
	if i.Authority == "" || i.Secret == "" {
		return fmt.Errorf("%w: it lacks its fingerprint or its secret", ErrInvalid)
	}
	return checkAddresses(i.Addresses)
}

func checkAddresses(addresses []string) error {
	if len(addresses) > maxAddresses {
		return fmt.Errorf("%w: %d addresses; the limit is %d", ErrInvalid, len(addresses), maxAddresses)
	}
	for _, address := range addresses {
		if _, _, err := net.SplitHostPort(address); err != nil || names.CheckText("address", address) != nil {
			return fmt.Errorf("%w: address %.80q must have the form host:port", ErrInvalid, address)
		}
	}
	return nil
}

// union returns the namespaces of both lists, sorted, each once.
func union(a, b []names.Namespace) []names.Namespace {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
