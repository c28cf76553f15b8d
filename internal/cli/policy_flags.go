package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

// inherit is the value that unsets a policy.
const inherit = "inherit"

const policyHelp = `A topic's policy beats its namespace's, which beats the cluster's default. The value
'inherit' unsets one. Times read 90s, 12h or 7d, and sizes 512MiB or 20GB. A limit
of 0 is none.`

// notation is how one policy is written on the command line.
type notation struct {
	help   string
	parse  func(string) (any, error)
	format func(any) string
}

func written[T any](help string, parse func(string) (T, error), format func(T) string) notation {
	return notation{help, func(s string) (any, error) { return parse(s) }, func(v any) string { return format(v.(T)) }}
}

// notations has the policies that have a flag, by their names in policy.Fields.
var notations = map[string]notation{
	"retention":           written("keep acknowledged messages for a `time`, up to a size, or both: 7d, 20GB, 7d,20GB, forever or none", parseRetention, formatRetention),
	"ttl":                 timeIn(time.Second, "drop messages that are still unacknowledged after this `time`"),
	"subscription_expiry": timeIn(time.Minute, "delete subscriptions that have had no consumer for this `time`"),
	"size_quota":          written("at this `size` of backlog, hold producers; or with 10GB,fail refuse them, or with 10GB,evict drop the oldest", parseSizeQuota, formatSizeQuota),
	"age_quota":           written("like --size-quota, for the `time` that the oldest unacknowledged message has waited", parseAgeQuota, formatAgeQuota),
	"inactive":            written("delete topics with no clients or subscriptions after this `time`; 1h,caught-up also those with no backlog; or off", parseInactive, formatInactive),

	"publish_rate":               written("the `rate` of each topic, a second, in messages, bytes or both: 1000, 10MB or 1000,10MB", parsePublishRate, formatPublishRate),
	"dispatch_rate":              written("the `rate` that a topic's subscriptions share", parseRate, formatRate),
	"subscription_dispatch_rate": written("the `rate` of each subscription", parseRate, formatRate),

	"max_topics":                     limitOf("topics and partitions"),
	"max_producers":                  limitOf("producers on a topic"),
	"max_consumers":                  limitOf("consumers on a topic"),
	"max_consumers_per_subscription": limitOf("consumers on a subscription"),
	"max_subscriptions":              limitOf("subscriptions on a topic"),
	"max_unacked_per_consumer":       limitOf("unacknowledged messages at a consumer"),
	"max_unacked_per_subscription":   limitOf("unacknowledged messages at a subscription's consumers"),
	"max_message_size":               sizeIn[int]("the `size` of the largest message"),
	"compaction_threshold":           sizeIn[int64]("compact a topic after this `size` of new messages"),

	"deduplication":       onOrOff("drop messages whose sequence id the producer has used before"),
	"drop_uncopied":       onOrOff("let retention and a full disk free what a link has not copied, leaving a gap"),
	"encryption_required": onOrOff("refuse producers that do not encrypt"),
	"auto_create_topics":  written("create a topic on first use: `on|off`, or its number of partitions", parseAutoCreate, formatAutoCreate),
	"auto_create_subscriptions": written("create a subscription on first use: `on|off`",
		func(s string) (v policy.AutoSubscriptionSetting, err error) { v.Allow, err = parseOn(s); return v, err },
		func(v policy.AutoSubscriptionSetting) string { return formatOn(v.Allow) }),

	"schema_compatibility": written("the `strategy` for new schemas: full, backward, forward, each also with -transitive, always-compatible or always-incompatible",
		func(s string) (string, error) { return strings.ToUpper(strings.ReplaceAll(s, "-", "_")), nil },
		func(s string) string { return strings.ToLower(dashed(s)) }),
	"schema_validation":  onOrOff("refuse a producer without a schema on a topic that has one"),
	"schema_auto_update": onOrOff("let clients add schema versions"),

	"goal": written("what placement aims at: `latency|balanced|cost`",
		func(s string) (policy.Goal, error) { return policy.Goal(strings.ToLower(s)), nil }, func(g policy.Goal) string { return string(g) }),
	"regions": written("the only `regions` that messages may enter, or all", parseRegions, formatRegions),
	"cold_to": written("the `place` for cold segments: a region, or s3://BUCKET/PREFIX",
		func(s string) (string, error) { return s, nil }, func(s string) string { return s }),
	"offload_policies": written("Pulsar's offload policies, as `JSON`", parseOffload, formatOffload),
	"offload_deletion_lag": orNever(written("free the stores' copies this `time` after a segment has moved to a bucket, or never",
		func(s string) (int64, error) { n, err := parseSeconds(s); return n * 1000, err },
		func(millis int64) string {
			if millis%1000 != 0 { // Only Pulsar's API can set such a one.
				return fmt.Sprint(millis, "ms")
			}
			return formatSeconds(millis / 1000)
		})),
	"cold_after": orNever(written("a segment is cold this `time` after it was sealed, or never", parseSeconds, formatSeconds)),
	"hot_size":   orNever(sizeIn[int64]("a topic's oldest segments are cold while it has more than this `size` that is not, or never")),
}

func dashed(name string) string { return strings.ReplaceAll(name, "_", "-") }

// addPolicyFlags gives a command a flag for each policy of a level.
func addPolicyFlags(cmd *cobra.Command, level policy.Level) {
	for _, f := range policy.Fields {
		if n, ok := notations[f.Name]; ok && f.Paths[level] != "" {
			cmd.Flags().String(dashed(f.Name), "", n.help)
		}
	}
}

// policyChanges checks the flags of addPolicyFlags, and returns those that were given.
func policyChanges(cmd *cobra.Command) (map[string]any, error) {
	changes := map[string]any{}
	for _, f := range policy.Fields {
		flag := cmd.Flags().Lookup(dashed(f.Name))
		if flag == nil || !flag.Changed {
			continue
		}
		var err error
		if changes[f.Name] = nil; flag.Value.String() != inherit {
			changes[f.Name], err = notations[f.Name].parse(strings.TrimSpace(flag.Value.String()))
		}
		if err == nil {
			text, _ := json.Marshal(changes[f.Name]) // plain values cannot fail
			err = f.Set(&policy.Settings{}, text)
		}
		if err != nil {
			if f.Name == "cold_to" || f.Name == "offload_policies" { // A mistaken one may hold a secret.
				return nil, usagef("--%s: %w", flag.Name, err)
			}
			return nil, usagef("--%s %.40q: %w", flag.Name, flag.Value, err)
		}
	}
	return changes, nil
}

// formatPolicy writes a value as its flag takes it, or if it has no flag as JSON.
func formatPolicy(name string, value any) string {
	if n, ok := notations[name]; value == nil {
		return inherit
	} else if ok {
		return n.format(value)
	}
	text, _ := json.Marshal(value) // plain values cannot fail
	return string(text)
}

func limitOf(what string) notation {
	return written("the largest `number` of "+what, func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil {
			err = errors.New("want a whole number")
		}
		return n, err
	}, strconv.Itoa)
}

func onOrOff(help string) notation { return written(help+": `on|off`", parseOn, formatOn) }

func parseOn(s string) (bool, error) {
	if i := slices.Index([]string{"on", "true", "off", "false"}, s); i >= 0 {
		return i < 2, nil
	}
	return false, errors.New("want on or off")
}

func formatOn(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

func sizeIn[N int | int64](help string) notation {
	return written(help, func(s string) (N, error) {
		n, err := parseSize(s)
		return N(n), err
	}, func(n N) string { return formatSize(int64(n)) })
}

func parseSize(s string) (int64, error) {
	var size byteSize
	err := size.Set(s)
	return int64(size), err
}

func formatSize(n int64) string { return strings.ReplaceAll(byteSize(max(n, 0)).String(), " ", "") }

func isSize(s string) bool { return strings.HasSuffix(strings.ToUpper(s), "B") }

const day = 24 * time.Hour

func timeIn(unit time.Duration, help string) notation {
	return written(help, func(s string) (int, error) {
		n, err := parseTime(s, unit)
		return int(n), err
	}, func(n int) string { return formatTime(int32(n), unit) })
}

// parseTime reads a time that is a whole number of units.
func parseTime(s string, unit time.Duration) (int32, error) {
	d, err := parseDuration(s)
	switch {
	case err != nil || d < 0:
		return 0, errDuration
	case d > math.MaxInt32*time.Second:
		return 0, errors.New("want a time of at most 68 years")
	case d%unit != 0:
		return 0, fmt.Errorf("want a multiple of %s", formatTime(1, unit))
	}
	return int32(d / unit), nil
}

func formatTime(n int32, unit time.Duration) string {
	seconds := int64(max(n, 0)) * int64(unit/time.Second)
	for i, larger := range []time.Duration{day, time.Hour, time.Minute} {
		if per := int64(larger / time.Second); seconds > 0 && seconds%per == 0 {
			return fmt.Sprintf("%d%c", seconds/per, "dhm"[i])
		}
	}
	return fmt.Sprintf("%ds", seconds)
}

// splitPair sorts "a", "10MB" or "a,10MB" into the size, which is -1 if there is
// none, and the rest.
func splitPair(s string) (rest string, size int64, err error) {
	rest, sizeText, both := strings.Cut(s, ",")
	if isSize(rest) {
		rest, sizeText = sizeText, rest
	}
	if sizeText == "" && !both && rest != "" {
		return rest, -1, nil
	}
	size, err = parseSize(sizeText)
	return strings.TrimSpace(rest), size, err
}

func parseRetention(s string) (r policy.RetentionSetting, err error) {
	r = policy.RetentionSetting{Minutes: -1, Megabytes: -1}
	switch s {
	case "forever":
		return r, nil
	case "none", "0":
		return policy.RetentionSetting{}, nil
	}
	age, size, err := splitPair(s)
	if size >= 0 {
		r.Megabytes = (size + 1<<20 - 1) >> 20
	}
	if err == nil && age != "" {
		r.Minutes, err = parseTime(age, time.Minute)
	}
	return r, err
}

func formatRetention(r policy.RetentionSetting) string {
	var parts []string
	if r.Minutes == 0 {
		return "none"
	} else if r.Minutes > 0 {
		parts = append(parts, formatTime(r.Minutes, time.Minute))
	}
	if r.Megabytes > 0 {
		parts = append(parts, formatSize(min(r.Megabytes, math.MaxInt64>>20)<<20))
	}
	if parts == nil {
		return "forever"
	}
	return strings.Join(parts, ",")
}

var (
	quotaWords   = []string{"hold", "fail", "evict"}
	quotaActions = []policy.QuotaAction{policy.HoldProducers, policy.FailProducers, policy.EvictBacklog}
)

func splitQuota(s string) (limit string, q policy.QuotaSetting, err error) {
	limit, word, given := strings.Cut(s, ",")
	i := slices.Index(quotaWords, strings.TrimSpace(word))
	if given && i < 0 {
		err = errors.New("want hold, fail or evict after the comma")
	}
	return limit, policy.QuotaSetting{Bytes: -1, Seconds: -1, Action: quotaActions[max(i, 0)]}, err
}

func parseSizeQuota(s string) (policy.QuotaSetting, error) {
	limit, q, err := splitQuota(s)
	if err == nil {
		q.Bytes, err = parseSize(limit)
	}
	return q, err
}

func parseAgeQuota(s string) (policy.QuotaSetting, error) {
	limit, q, err := splitQuota(s)
	if err == nil {
		q.Seconds, err = parseTime(limit, time.Second)
	}
	return q, err
}

func formatSizeQuota(q policy.QuotaSetting) string { return formatSize(q.Bytes) + formatAction(q) }

func formatAgeQuota(q policy.QuotaSetting) string {
	return formatTime(q.Seconds, time.Second) + formatAction(q)
}

func formatAction(q policy.QuotaSetting) string {
	return "," + quotaWords[max(0, slices.Index(quotaActions, q.Action))]
}

const caughtUp = ",caught-up"

func parseInactive(s string) (i policy.InactiveSetting, err error) {
	if i.Mode = policy.WhenUnsubscribed; s == "off" || s == "0" {
		return i, nil
	}
	s, also := strings.CutSuffix(s, caughtUp)
	if i.Delete = true; also {
		i.Mode = policy.WhenCaughtUp
	}
	i.Seconds, err = parseTime(s, time.Second)
	return i, err
}

func formatInactive(i policy.InactiveSetting) string {
	switch {
	case !i.Delete:
		return "off"
	case i.Mode == policy.WhenCaughtUp:
		return formatTime(i.Seconds, time.Second) + caughtUp
	}
	return formatTime(i.Seconds, time.Second)
}

func parseRate(s string) (policy.DispatchRateSetting, error) {
	messages, size, err := splitPair(s)
	r := policy.DispatchRateSetting{Messages: -1, Bytes: size, PeriodSeconds: 1}
	if err == nil && messages != "" {
		n, wrong := strconv.ParseUint(messages, 10, 31)
		if r.Messages = int32(n); wrong != nil {
			err = errors.New("want messages, bytes or both, such as 1000, 10MB or 1000,10MB")
		}
	}
	return r, err
}

func formatRate(r policy.DispatchRateSetting) string {
	var parts []string
	if r.Messages > 0 || r.Bytes <= 0 {
		parts = append(parts, fmt.Sprint(max(r.Messages, 0)))
	}
	if r.Bytes > 0 {
		parts = append(parts, formatSize(r.Bytes))
	}
	text := strings.Join(parts, ",")
	if r.PeriodSeconds > 1 {
		text += " every " + formatTime(r.PeriodSeconds, time.Second)
	}
	if r.Relative {
		text += " above the publish rate"
	}
	return text
}

func parsePublishRate(s string) (policy.PublishRateSetting, error) {
	r, err := parseRate(s)
	return policy.PublishRateSetting{Messages: r.Messages, Bytes: r.Bytes}, err
}

func formatPublishRate(r policy.PublishRateSetting) string {
	return formatRate(policy.DispatchRateSetting{Messages: r.Messages, Bytes: r.Bytes})
}

func parseAutoCreate(s string) (policy.AutoTopicSetting, error) {
	if n, err := strconv.ParseInt(s, 10, 32); err == nil {
		return policy.AutoTopicSetting{Allow: true, Type: policy.Partitioned, Partitions: new(int32(n))}, nil
	}
	on, err := parseOn(s)
	if err != nil {
		err = errors.New("want on, off or a number of partitions")
	}
	return policy.AutoTopicSetting{Allow: on, Type: policy.NonPartitioned}, err
}

func formatAutoCreate(a policy.AutoTopicSetting) string {
	if a.Allow && a.Partitions != nil {
		return fmt.Sprint(*a.Partitions)
	}
	return formatOn(a.Allow)
}

func parseRegions(s string) ([]string, error) {
	regions := policy.Words(s)
	if s == "all" {
		return []string{}, nil
	} else if len(regions) == 0 {
		return nil, errors.New("want regions with commas between them, or all")
	}
	return regions, nil
}

func formatRegions(regions []string) string { return cmp.Or(strings.Join(regions, ","), "all") }

func parseSeconds(s string) (int64, error) {
	n, err := parseTime(s, time.Second)
	return int64(n), err
}

func formatSeconds(n int64) string { return formatTime(int32(min(n, math.MaxInt32)), time.Second) }

// orNever adds a word for -1 to the notation of a bound for which 0 means at once.
func orNever(n notation) notation {
	return notation{n.help, func(s string) (any, error) {
		if s == "never" {
			return int64(-1), nil
		}
		return n.parse(s)
	}, func(v any) string {
		if v.(int64) < 0 {
			return "never"
		}
		return n.format(v)
	}}
}

func parseOffload(s string) (o policy.OffloadSetting, err error) {
	if json.Unmarshal([]byte(s), &o) != nil || o == nil {
		err = errors.New(`want an object, such as {"s3ManagedLedgerOffloadBucket": "archive"}`)
	}
	return o, err
}

// formatOffload leaves out the members that are not set, and names those without effect.
func formatOffload(o policy.OffloadSetting) string {
	inert, acting := o.Inert(), maps.Clone(o)
	maps.DeleteFunc(acting, func(name string, text json.RawMessage) bool {
		return policy.AsksNothing(text) || slices.Contains(inert, name)
	})
	text, _ := json.Marshal(acting) // It has been parsed.
	if len(inert) > 0 {
		return fmt.Sprintf("%s (no effect: %s)", text, strings.Join(inert, ", "))
	}
	return string(text)
}
