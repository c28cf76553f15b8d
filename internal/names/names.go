// Package names parses and checks the names of topics, namespaces, tenants,
// clusters, regions and nodes. It follows Pulsar's rules, so that a name means
// the same here as it does to a Pulsar client.
package names

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength is the longest full topic name or subscription name, in bytes.
const MaxLength = 1024

// DefaultNamespace is where a topic with a short name lives.
const DefaultNamespace Namespace = "public/default"

// The domains, which start a topic's full name.
const (
	Persistent    = "persistent"
	NonPersistent = "non-persistent"
)

const (
	partitionSuffix    = "-partition-"
	nonPersistentInfix = "//" + NonPersistent + "/"
)

// ErrInvalid is wrapped by every error of this package.
var ErrInvalid = errors.New("invalid name")

func notInLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_=:.", r)
}

// Check accepts a tenant, cluster, region, zone or node name. Kind says which,
// for the error.
func Check(kind, name string) error {
	if name == "" || len(name) > 255 || strings.ContainsFunc(name, notInLabel) || name == "." || name == ".." {
		return fmt.Errorf("%w: %s %.80q must be 1 to 255 letters, digits or any of \"-_=:.\"", ErrInvalid, kind, name)
	}
	return nil
}

// CheckText accepts a name that may hold any printable text: that of a
// subscription, a producer or a consumer.
func CheckText(kind, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%w: the %s name is empty", ErrInvalid, kind)
	case len(name) > MaxLength:
		return fmt.Errorf("%w: the %s name has %d bytes; the limit is %d", ErrInvalid, kind, len(name), MaxLength)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%w: %s %.80q must be UTF-8 without control characters", ErrInvalid, kind, name)
	}
	return nil
}

// Namespace is "tenant/namespace".
type Namespace string

// ParseNamespace checks a name of the form tenant/namespace.
func ParseNamespace(s string) (Namespace, error) {
	tenant, local, ok := strings.Cut(s, "/")
	if !ok {
		return "", fmt.Errorf("%w: namespace %.80q must have the form tenant/namespace", ErrInvalid, s)
	}
	if err := Check("tenant", tenant); err != nil {
		return "", err
	}
	if err := Check("namespace", local); err != nil {
		return "", err
	}
	return Namespace(s), nil
}

// Tenant is the part before the slash.
func (n Namespace) Tenant() string {
	tenant, _, _ := strings.Cut(string(n), "/")
	return tenant
}

// Topic is a full topic name: "persistent://tenant/namespace/topic", or the same
// with "non-persistent".
type Topic string

// ParseTopic checks a topic name and completes the short forms "topic" and
// "tenant/namespace/topic".
func ParseTopic(s string) (Topic, error) {
	if err := CheckText("topic", s); err != nil {
		return "", err
	}
	domain, path, full := strings.Cut(s, "://")
	if !full {
		if domain, path = Persistent, s; !strings.Contains(s, "/") {
			path = string(DefaultNamespace) + "/" + s
		}
	}
	if domain != Persistent && domain != NonPersistent {
		return "", fmt.Errorf("%w: topic %.80q must start with persistent:// or non-persistent://", ErrInvalid, s)
	}
	parts := strings.Split(path, "/")
	if len(parts) != 3 || parts[2] == "" {
		return "", fmt.Errorf("%w: topic %.80q must have the form topic or tenant/namespace/topic", ErrInvalid, s)
	}
	if _, err := ParseNamespace(parts[0] + "/" + parts[1]); err != nil {
		return "", err
	}
	name := domain + "://" + path
	return Topic(name), CheckText("topic", name)
}

// Persistent reports whether the topic keeps its messages.
func (t Topic) Persistent() bool { return !strings.HasPrefix(string(t), NonPersistent+"://") }

// Domain is Persistent or NonPersistent.
func (t Topic) Domain() string {
	if t.Persistent() {
		return Persistent
	}
	return NonPersistent
}

// Local is the part after the namespace.
func (t Topic) Local() string { return string(t[strings.LastIndexByte(string(t), '/')+1:]) }

// Path is the topic's key in the metadata: "tenant/namespace/topic", or
// "tenant/namespace//non-persistent/topic". No topic's is that of another, nor starts
// with that and a slash.
func (t Topic) Path() string {
	if t.Persistent() {
		return strings.TrimPrefix(string(t), Persistent+"://")
	}
	return string(t.Namespace()) + nonPersistentInfix + t.Local()
}

// TopicAt is the inverse of Path.
func TopicAt(path string) Topic {
	if ns, local, ok := strings.Cut(path, nonPersistentInfix); ok {
		return Topic(NonPersistent + "://" + ns + "/" + local)
	}
	return Topic(Persistent + "://" + path)
}

// Namespace is the namespace that the topic lives in.
func (t Topic) Namespace() Namespace {
	_, path, _ := strings.Cut(string(t), "://")
	return Namespace(path[:max(strings.LastIndexByte(path, '/'), 0)])
}

// System reports whether Pulsar reserves the name for its own topics, which no
// pattern subscription may match.
func (t Topic) System() bool {
	base, _ := t.SplitPartition()
	local := base.Local()
	switch local {
	case "__change_events", "__transaction_buffer_snapshot", "__transaction_buffer_snapshot_indexes", "__transaction_buffer_snapshot_segments":
		return true
	}
	return strings.HasSuffix(local, "__transaction_pending_ack") || t.IsCoordinator()
}

// Partition names partition i of a partitioned topic.
func (t Topic) Partition(i int) Topic { return t + partitionSuffix + Topic(strconv.Itoa(i)) }

// SplitPartition is the inverse of Partition. For a name that is not a
// partition's it returns the name itself and -1.
func (t Topic) SplitPartition() (Topic, int) {
	at := strings.LastIndex(string(t), partitionSuffix)
	if at < 0 || t[at-1] == '/' {
		return t, -1
	}
	digits := string(t[at+len(partitionSuffix):])
	i, err := strconv.ParseInt(digits, 10, 32)
	if err != nil || i < 0 || strconv.FormatInt(i, 10) != digits {
		return t, -1
	}
	return t[:at], int(i)
}
