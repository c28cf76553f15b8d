package policy

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// OffloadSetting is Pulsar's OffloadPolicies, as it was given. It is another way to
// write Cold, and never holds a secret: check refuses those.
type OffloadSetting map[string]json.RawMessage

// offload has the members of an OffloadSetting that act. Where Pulsar has two names
// for a thing, the first wins.
type offload struct {
	Driver      string `json:"managedLedgerOffloadDriver"`
	Bucket      string `json:"s3ManagedLedgerOffloadBucket"`
	AnyBucket   string `json:"managedLedgerOffloadBucket"`
	Region      string `json:"s3ManagedLedgerOffloadRegion"`
	AnyRegion   string `json:"managedLedgerOffloadRegion"`
	Endpoint    string `json:"s3ManagedLedgerOffloadServiceEndpoint"`
	AnyEndpoint string `json:"managedLedgerOffloadServiceEndpoint"`
	Bytes       *int64 `json:"managedLedgerOffloadThresholdInBytes"`
	OldBytes    *int64 `json:"managedLedgerOffloadAutoTriggerSizeThresholdBytes"`
	Seconds     *int64 `json:"managedLedgerOffloadThresholdInSeconds"`
	LagMillis   *int64 `json:"managedLedgerOffloadDeletionLagInMillis"`
	// Unapproved is Longhaul's own. With it the bucket, region and endpoint do not act.
	Unapproved bool `json:"longhaulDestinationAwaitsSuperuser"`
}

// Unapproved returns o with a mark that keeps its bucket, region and endpoint from acting.
func (o OffloadSetting) Unapproved() OffloadSetting {
	marked := maps.Clone(o)
	marked["longhaulDestinationAwaitsSuperuser"] = encode(true)
	return marked
}

var (
	offloadMembers = membersOf(encode(offload{}))
	// offloadTuning is about the insides of Pulsar's offloader, and has no effect here. Each
	// member is refused but with the values that some version of a client fills in unasked.
	offloadTuning = map[string][]string{
		"offloadersDirectory":                          {`"./offloaders"`},
		"s3ManagedLedgerOffloadRoleSessionName":        {`"pulsar-s3-offload"`},
		"managedLedgerOffloadReadThreads":              {"2"},
		"managedLedgerOffloadPrefetchRounds":           {"1"},
		"managedLedgerOffloadMaxBlockSizeInBytes":      {"67108864"},
		"s3ManagedLedgerOffloadMaxBlockSizeInBytes":    {"67108864"},
		"gcsManagedLedgerOffloadMaxBlockSizeInBytes":   {"67108864", "134217728"},
		"managedLedgerOffloadReadBufferSizeInBytes":    {"1048576"},
		"s3ManagedLedgerOffloadReadBufferSizeInBytes":  {"1048576"},
		"gcsManagedLedgerOffloadReadBufferSizeInBytes": {"1048576"},
	}
	// offloadKept have no effect either, and take any value. The Go client's own tests set the
	// first and read it back. Older Java clients send the second with the value that is not met.
	offloadKept = []string{"managedLedgerOffloadMaxThreads", "managedLedgerOffloadedReadPriority"}
	// offloadEchoes are what Java's client derives from the driver's name.
	offloadEchoes = []string{"s3Driver", "gcsDriver", "fileSystemDriver"}
	s3RegionName  = regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`)
)

func (o OffloadSetting) parse() (p offload, err error) {
	err = json.Unmarshal(encode(o), &p)
	p.Bucket, p.Region, p.Endpoint = cmp.Or(p.Bucket, p.AnyBucket), cmp.Or(p.Region, p.AnyRegion), cmp.Or(p.Endpoint, p.AnyEndpoint)
	p.Bytes = cmp.Or(p.Bytes, p.OldBytes)
	return p, err
}

// acting is parse for what has been checked, less what is not approved.
func (o OffloadSetting) acting() offload {
	p, _ := o.parse()
	if p.Unapproved {
		p.Bucket, p.Region, p.Endpoint = "", "", ""
	}
	return p
}

// AsksNothing reports whether JSON is what clients send for a member that is not set.
func AsksNothing(text json.RawMessage) bool {
	var value any
	_ = json.Unmarshal(text, &value) // It is part of a body that has been parsed.
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	default:
		return value == nil || value == false || value == ""
	}
}

// check quotes no value that may be a secret.
func (o *OffloadSetting) check() error {
	p, err := o.parse()
	if err != nil {
		return invalid("the offload policies have a member of the wrong type: %.200s", err.Error())
	}
	if driver := strings.ToLower(p.Driver); driver != "" && driver != "aws-s3" && driver != "s3" {
		return invalid("the offload driver %.40q is not supported; use aws-s3 or S3, with the endpoint of any server that speaks S3", p.Driver)
	}
	for _, name := range slices.Sorted(maps.Keys(*o)) {
		switch _, acts := offloadMembers[name]; {
		case acts, AsksNothing((*o)[name]), slices.Contains(offloadKept, name), slices.Contains(offloadTuning[name], string((*o)[name])), slices.Contains(offloadEchoes, name):
		case offloadTuning[name] != nil:
			return invalid("%s tunes Pulsar's offloader, and would have no effect here; leave it out, or at %s", name, offloadTuning[name][0])
		case strings.Contains(name, "Credential"), strings.Contains(name, "OffloadRole"):
			return invalid("%.80q is not supported, since policies hold no credentials; give the nodes theirs, in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or ~/.aws/credentials", name)
		default:
			return invalid("the offload policy %.80q is not supported; leave it out", name)
		}
	}
	for _, endpoint := range []string{p.Endpoint, p.AnyEndpoint} {
		u, err := url.Parse(endpoint)
		if endpoint != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.TrimSuffix(endpoint, "/") != u.Scheme+"://"+u.Host) {
			return invalid("the offload endpoint must read https://HOST[:PORT] or http://HOST[:PORT], with no path and no credentials")
		}
	}
	if !s3RegionName.MatchString(p.Region) {
		return invalid("%.40q is not the name of an S3 region", p.Region)
	}
	if p.Bucket != "" {
		return checkColdTo(new(s3Scheme + p.Bucket))
	}
	return nil
}

// Plain returns what o says of the hot size, the age, the bucket and the deletion lag.
func (o OffloadSetting) Plain() Settings {
	p := o.acting()
	s := Settings{HotBytes: p.Bytes, ColdAfterSeconds: p.Seconds, OffloadDeletionLagMillis: p.LagMillis}
	if p.Bucket != "" {
		s.ColdTo = new(s3Scheme + strings.TrimRight(p.Bucket, "/"))
	}
	return s
}

// Inert lists the members that are set, and that have no effect here.
func (o OffloadSetting) Inert() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o)), func(name string) bool {
		return offloadTuning[name] == nil && !slices.Contains(offloadKept, name) || AsksNothing(o[name])
	})
}

func (o OffloadSetting) apply(c *Cold) {
	p := o.acting()
	c.S3Endpoint, c.S3Region = cmp.Or(strings.TrimSuffix(p.Endpoint, "/"), c.S3Endpoint), cmp.Or(p.Region, c.S3Region)
	if to := o.Plain().ColdTo; to != nil {
		c.To = *to
	}
	if p.Bytes != nil {
		c.HotBytes = max(*p.Bytes, -1)
	}
	if p.Seconds != nil {
		c.After = duration(*p.Seconds, time.Second)
	}
	if p.LagMillis != nil {
		c.DeletionLag = duration(*p.LagMillis, time.Millisecond)
	}
}

// Supersede makes the two ways of writing Cold agree after an edit: where both say a
// thing, the one that differs from before wins.
func (s *Settings) Supersede(before *Settings) {
	if s.Offload == nil {
		return
	}
	o, replaced := maps.Clone(*s.Offload), s.Offload != before.Offload
	agree(o, replaced, &s.HotBytes, before.HotBytes, s.HotBytes, "managedLedgerOffloadThresholdInBytes", "managedLedgerOffloadAutoTriggerSizeThresholdBytes")
	agree(o, replaced, &s.ColdAfterSeconds, before.ColdAfterSeconds, s.ColdAfterSeconds, "managedLedgerOffloadThresholdInSeconds")
	agree(o, replaced, &s.OffloadDeletionLagMillis, before.OffloadDeletionLagMillis, s.OffloadDeletionLagMillis, "managedLedgerOffloadDeletionLagInMillis")
	var bucket string
	if s.ColdTo != nil && strings.HasPrefix(*s.ColdTo, s3Scheme) {
		bucket = (*s.ColdTo)[len(s3Scheme):]
	}
	agree(o, replaced, &s.ColdTo, before.ColdTo, bucket, "s3ManagedLedgerOffloadBucket", "managedLedgerOffloadBucket")
	s.Offload = &o
}

// agree does it for one plain setting, which reads asMember in the members of these names.
func agree[T any](o OffloadSetting, replaced bool, plain **T, was *T, asMember any, names ...string) {
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return AsksNothing(o[name]) }) {
		switch text := encode(asMember); {
		case replaced && (*plain == was || *plain == nil):
			*plain = nil
		case *plain == was:
		case AsksNothing(text):
			delete(o, name)
		default:
			o[name] = text
		}
	}
}
