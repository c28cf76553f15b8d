package pulsar

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	maxPatternLength = 1024
	maxPatternSize   = 2048
	// nameOverhead is the most that a name takes in a frame beyond its text.
	nameOverhead = 3
)

// topicFilter picks the topics of a pattern subscription. An empty domain and a nil
// pattern match all.
type topicFilter struct {
	ns      names.Namespace
	domain  string
	pattern *regexp.Regexp
}

// matches holds the pattern against a name without its domain and partition.
func (f topicFilter) matches(name names.Topic) bool {
	if name.Namespace() != f.ns || f.domain != "" && name.Domain() != f.domain || name.System() {
		return false
	}
	base, _ := name.SplitPartition()
	_, path, _ := strings.Cut(string(base), "://")
	return f.pattern == nil || f.pattern.MatchString(path)
}

// compilePattern drops the domain from a client's pattern, and makes the rest match
// whole names.
func compilePattern(text string) (*regexp.Regexp, error) {
	if len(text) > maxPatternLength {
		return nil, fmt.Errorf("%w: the pattern has %d bytes; the limit is %d", errNotAllowed, len(text), maxPatternLength)
	}
	if before, after, found := strings.Cut(text, "://"); found {
		text = strings.TrimSuffix(strings.TrimSuffix(before, names.NonPersistent), names.Persistent) + after
	}
	// It is parsed alone first, or "a)|(b" would slip out from between the anchors.
	tree, err := syntax.Parse(text, syntax.Perl)
	if err == nil && expandedSize(tree) > maxPatternSize {
		return nil, fmt.Errorf("%w: the pattern has %d elements when its repeats are written out; the limit is %d", errNotAllowed, expandedSize(tree), maxPatternSize)
	}
	var pattern *regexp.Regexp
	if err == nil {
		pattern, err = regexp.Compile(`^(?:` + text + `)$`)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the pattern is not in RE2 syntax: %w", errNotAllowed, err)
	}
	return pattern, nil
}

// expandedSize counts the characters and classes in a pattern, with each x{n} as n.
// The memory that it takes, and the time to match each name, grow with that.
func expandedSize(tree *syntax.Regexp) (size int) {
	if tree.Op == syntax.OpLiteral {
		return len(tree.Rune)
	}
	for _, part := range tree.Sub {
		size += expandedSize(part)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(tree.Min, tree.Max)
	}
	return max(size, 1)
}

// topicList is sorted, and fits in a frame.
type topicList struct {
	names []string
	bytes int
	hash  string
}

// topicsMatching reads the catalog's cache.
func (c *conn) topicsMatching(f topicFilter) (topicList, error) {
	var list topicList
	for _, name := range c.server.options.Catalog.TopicsIn(f.ns, f.domain) {
		if f.matches(name) {
			list.names, list.bytes = append(list.names, string(name)), list.bytes+len(name)+nameOverhead
		}
	}
	if list.bytes > c.maxMessage {
		return topicList{}, fmt.Errorf("%w: the %d topic names of %s take %d bytes, and clients accept %d",
			wire.ErrTooLarge, len(list.names), f.ns, list.bytes, c.maxMessage)
	}
	slices.Sort(list.names)
	// Java works out the same hash, and writes its low byte first.
	sum := crc32.Checksum([]byte(strings.Join(list.names, ",")), crc32.MakeTable(crc32.Castagnoli))
	list.hash = hex.EncodeToString(binary.LittleEndian.AppendUint32(nil, sum))
	return list, nil
}

var modeDomains = map[pb.Topics_Mode]string{pb.Topics_PERSISTENT: names.Persistent, pb.Topics_NON_PERSISTENT: names.NonPersistent}

// listTopics runs on the reader, so that a connection builds one long answer at a time.
func (c *conn) listTopics(r *pb.Topics) {
	ns, err := names.ParseNamespace(r.GetNamespace())
	if err != nil {
		c.refuse(r.GetRequestId(), err)
		return
	}
	filter := topicFilter{ns: ns, domain: modeDomains[r.GetMode()]}
	if r.GetPattern() != "" {
		filter.pattern, _ = compilePattern(r.GetPattern()) // The client applies one that we cannot.
	}
	list, err := c.topicsMatching(filter)
	if err != nil {
		c.refuse(r.GetRequestId(), err)
		return
	}
	response := &pb.TopicsResponse{RequestId: r.RequestId, Hash: &list.hash, Changed: new(list.hash != r.GetHash()), Filtered: new(filter.pattern != nil)}
	if response.GetChanged() {
		response.Topics = list.names
	}
	c.reply(&pb.Command{Type: pb.Command_GET_TOPICS_OF_NAMESPACE_RESPONSE.Enum(), TopicsResponse: response})
}
