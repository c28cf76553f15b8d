package admin

import (
	"encoding/json"
	"maps"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// bucketOf is what one level says of where in S3 segments go.
func bucketOf(s *policy.Settings) policy.Cold {
	c := policy.Builtin.With(s).Cold
	if c.Region() != "" {
		c.To = ""
	}
	return policy.Cold{To: c.To, S3Endpoint: c.S3Endpoint, S3Region: c.S3Region}
}

// permitBucket keeps the choice of a bucket to superusers: nodes sign their requests
// with their own credentials, and send them wherever the policy says.
func (s *server) permitBucket(r *http.Request, before, after *policy.Settings) error {
	if bucketOf(before) == bucketOf(after) {
		return nil
	}
	if err := s.Guard.Check(s.identity(r), auth.Operate, auth.Resource{}); err != nil {
		return refuse(err, "only a superuser may change the bucket, endpoint or S3 region of cold segments: %v", err)
	}
	return nil
}

// holdBucket marks the offload policies in which someone else than a superuser names a
// level's first bucket or endpoint. Pulsar lets a tenant's admins do that, and its clients
// count on it. So the policies are kept, and say that their destination does not act.
func (s *server) holdBucket(r *http.Request, before, after *policy.Settings) {
	if after.Offload != nil && bucketOf(before) == (policy.Cold{}) && s.permitBucket(r, before, after) != nil {
		after.Offload = new(after.Offload.Unapproved())
	}
}

// checkPlacement refuses regions that the cluster cannot follow, if they have changed.
func (s *server) checkPlacement(of subject, before *policy.Settings, c *catalog.Config) error {
	if before.Regions == c.Policy.Regions && before.ColdTo == c.Policy.ColdTo {
		return nil
	}
	policies, err := s.Catalog.Policies(of.ns)
	if err != nil {
		return err
	}
	policies.Config = c
	return s.Scheduler.CheckPolicies(policies)
}

// checkDestination refuses a change that leaves a bound with nowhere to move segments to,
// or a deletion lag with no bucket to count from.
// Pulsar's endpoints set one thing at a time, in any order, and so go without it.
func (s *server) checkDestination(of subject, before *policy.Settings, after policy.Settings) error {
	above := s.Catalog.Defaults()
	if of.level == policy.OnTopic {
		above = s.Catalog.NamespacePolicy(of.ns)
	}
	after.Supersede(before)
	was, is := above.With(before).Cold, above.With(&after).Cold
	if is != was && is.Bounded() && is.To == "" {
		return refuse(errPrecondition, "cold segments would have nowhere to go: --cold-after and --hot-size need --cold-to REGION or --cold-to s3://BUCKET/PREFIX, and are unset with it")
	}
	if is != was && is.Region() != "" && is.DeletionLag != 0 {
		return refuse(errPrecondition, "--offload-deletion-lag needs a bucket: a move to a region frees the old copies at once")
	}
	return nil
}

// ownValue is what a subject sets itself, by a field or else in its offload policies.
func (s *server) ownValue(of subject, f policy.Field) any {
	own := &s.config(of).Policy
	if value := f.Get(own); value != nil || own.Offload == nil {
		return value
	}
	return f.Get(new(own.Offload.Plain()))
}

// appliedOffload lays a topic's offload policies over its namespace's, member by member.
func (s *server) appliedOffload(of subject) any {
	merged := policy.OffloadSetting{}
	for _, layer := range s.layers(of) {
		if layer.Offload != nil {
			set := maps.Clone(*layer.Offload)
			maps.DeleteFunc(set, func(_ string, text json.RawMessage) bool { return policy.AsksNothing(text) })
			maps.Copy(merged, set)
		}
	}
	if len(merged) == 0 {
		return nil
	}
	return merged
}
