package policy

import (
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Goal is what the placement of a namespace's topics aims at.
type Goal string

// The goals.
const (
	GoalLatency  Goal = "latency"
	GoalBalanced Goal = "balanced"
	GoalCost     Goal = "cost"
)

// Allows reports whether a topic's payloads may enter a region.
func (e *Effective) Allows(region string) bool {
	return len(e.Regions) == 0 || slices.Contains(e.Regions, region)
}

// Cold says when sealed segments leave the stores that they were written to, and where
// they go. Either bound is enough to move one.
type Cold struct {
	// After moves a segment that has been sealed for so long. Negative is never.
	After time.Duration
	// HotBytes moves a topic's oldest segments while more than this has yet to move.
	// Negative is no bound.
	HotBytes int64
	// To is a region, s3://bucket or s3://bucket/prefix. With "" nothing can move.
	To string
	// S3Endpoint, a URL, and S3Region replace the node's own settings if they are set.
	S3Endpoint, S3Region string
	// DeletionLag keeps the stores' copies for so long after a move to a bucket.
	// Negative keeps them as long as the segment.
	DeletionLag time.Duration
}

const s3Scheme = "s3://"

// Bounded reports whether segments ever become due by themselves.
func (c Cold) Bounded() bool { return c.After >= 0 || c.HotBytes >= 0 }

// Bucket returns where in S3 segments go, if they do. The prefix has no slash at either end.
func (c Cold) Bucket() (bucket, prefix string, ok bool) {
	path, ok := strings.CutPrefix(c.To, s3Scheme)
	if ok {
		bucket, prefix, _ = strings.Cut(path, "/")
	}
	return bucket, prefix, ok
}

// Region returns the region to whose stores segments go, or "".
func (c Cold) Region() string {
	if strings.HasPrefix(c.To, s3Scheme) {
		return ""
	}
	return c.To
}

var (
	bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
	// prefixPart has the characters that every S3 server takes as they are.
	prefixPart = regexp.MustCompile(`^[A-Za-z0-9_=-][A-Za-z0-9._=-]*$`)
	// A repeat count in place of + would take 10 ms to compile, at every start.
	regionName = regexp.MustCompile(`^[^\s\p{C},/]+$`)
)

// isRegionName checks only the form. Whether a region exists is for the cluster to say.
func isRegionName(s string) bool {
	return utf8.RuneCountInString(s) <= 255 && regionName.MatchString(s)
}

const (
	maxPrefix  = 256
	maxRegions = 256
)

// checkColdTo also drops the slashes at the end of a bucket's address.
func checkColdTo(to *string) error {
	if !strings.HasPrefix(*to, s3Scheme) {
		if !isRegionName(*to) {
			// It is not quoted, since a URL may hold a password.
			return invalid("cold segments can go to a region, or to s3://BUCKET/PREFIX; the server's address is the nodes' --s3-endpoint")
		}
		return nil
	}
	*to = s3Scheme + strings.TrimRight((*to)[len(s3Scheme):], "/")
	bucket, prefix, _ := Cold{To: *to}.Bucket()
	if !bucketName.MatchString(bucket) || strings.Contains(bucket, "..") {
		return invalid("a bucket's name has 3 to 63 lower-case letters, digits, dots and hyphens, and nothing else: no address and no credentials")
	}
	if len(prefix) > maxPrefix {
		return invalid("the prefix has %d bytes; the limit is %d", len(prefix), maxPrefix)
	}
	for part := range strings.SplitSeq(prefix, "/") {
		if prefix != "" && !prefixPart.MatchString(part) {
			return invalid("each part of the prefix needs letters, digits or . _ = -, and cannot start with a dot; %.40q does not fit", part)
		}
	}
	return nil
}

// checkRegions also sorts them, and drops repeats.
func checkRegions(regions *[]string) error {
	if len(*regions) > maxRegions {
		return invalid("%d regions are more than %d, the limit", len(*regions), maxRegions)
	}
	for _, region := range *regions {
		if !isRegionName(region) {
			return invalid("%.40q is not the name of a region", region)
		}
	}
	if !slices.IsSorted(*regions) || len(slices.Compact(slices.Clone(*regions))) < len(*regions) {
		*regions = slices.Compact(slices.Sorted(slices.Values(*regions)))
	}
	return nil
}

// checkPlacement refuses settings of one level that contradict each other.
func (s *Settings) checkPlacement() error {
	if s.ColdTo == nil || s.Regions == nil {
		return nil
	}
	if region := (Cold{To: *s.ColdTo}).Region(); region != "" && !(&Effective{Regions: *s.Regions}).Allows(region) {
		return invalid("cold segments cannot go to %s, which is not among the allowed regions (%s)", region, strings.Join(*s.Regions, ", "))
	}
	return nil
}
