package policy

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func patched(text string) (*Settings, error) {
	var s Settings
	for name, value := range membersOf([]byte(text)) {
		f, ok := FieldNamed(name)
		if !ok {
			return nil, ErrSyntax
		} else if err := f.Set(&s, value); err != nil {
			return nil, err
		}
	}
	return &s, nil
}

func TestEverySettingHasItsOwnField(t *testing.T) {
	kind := reflect.TypeFor[Settings]()
	require.Len(t, Fields, kind.NumField())
	for i := range kind.NumField() {
		name, _, _ := strings.Cut(kind.Field(i).Tag.Get("json"), ",")
		var s Settings
		reflect.ValueOf(&s).Elem().Field(i).Set(reflect.New(kind.Field(i).Type.Elem()))
		for _, f := range Fields {
			require.Equal(t, f.Name == name, f.Get(&s) != nil, "%s and %s", name, f.Name)
		}
		require.Equal(t, s, Merge(&s, &Settings{}))
	}
}

// What the admin API reports as applied must be what is enforced.
func TestBuiltinValuesSayWhatBuiltinDoes(t *testing.T) {
	var s Settings
	for _, f := range Fields {
		require.NoError(t, f.Set(&s, encode(f.Applied())), f.Name)
	}
	want := Builtin
	want.Retention.Explicit = true
	require.Equal(t, &want, Builtin.With(&s))

	fromText, err := Defaults{}.Complete().Settings()
	require.NoError(t, err)
	want.SubscriptionTypes, want.OwnerRegions = []string{"Exclusive", "Shared", "Failover", "Key_Shared"}, []string{}
	require.Equal(t, &want, Builtin.With(fromText))
}

func TestValuesAreResolved(t *testing.T) {
	for text, change := range map[string]func(*Effective){
		`{"ttl": "60"}`: func(e *Effective) { e.TTL = time.Minute },
		`{"retention": {"retentionTimeInMinutes": -1, "retentionSizeInMB": 2}}`: func(e *Effective) { e.Retention = Retention{-1, 2 << 20, true} },
		`{"retention": {"retentionTimeInMinutes": 2147483647, "retentionSizeInMB": 9223372036854775807}}`: func(e *Effective) {
			e.Retention = Retention{longest, math.MaxInt64 >> 21 << 20, true}
		},
		`{"size_quota": {"limit": "10240", "policy": "producer_request_hold"}}`:                     func(e *Effective) { e.SizeQuota = Quota{10240, HoldProducers} },
		`{"age_quota": {"limitSize": 5, "limitTime": 9, "policy": "producer_exception"}}`:           func(e *Effective) { e.AgeQuota = Quota{9, FailProducers} },
		`{"dispatch_rate": {"dispatchThrottlingRateInMsg": 5, "dispatchThrottlingRateInByte": -1}}`: func(e *Effective) { e.DispatchRate = Rate{Messages: 5, Period: time.Second} },
		`{"delayed_delivery": {"active": true, "maxDelayInMillis": 2000}}`:                          func(e *Effective) { e.MaxDelay = 2 * time.Second },
		`{"old_schema_compatibility": "AutoUpdateDisabled"}`:                                        func(e *Effective) { e.SchemaCompatibility = "ALWAYS_INCOMPATIBLE" },
		`{"old_schema_compatibility": "Forward", "schema_compatibility": "BACKWARD"}`:               func(e *Effective) { e.SchemaCompatibility = "BACKWARD" },
		`{"max_message_size": 0, "max_unacked_per_consumer": 0}`:                                    func(e *Effective) { e.MaxUnackedPerConsumer = 0 },
	} {
		s, err := patched(text)
		require.NoError(t, err, text)
		want := Builtin
		change(&want)
		require.Equal(t, &want, Builtin.With(s), text)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	for text, want := range map[string]error{
		`{"ttl": -1}`:                  ErrInvalid,
		`{"ttl": 2147483648}`:          ErrInvalid,
		`{"ttl": "soon"}`:              ErrSyntax,
		`{"ttl": 1.5}`:                 ErrSyntax,
		`{"tll": 1}`:                   ErrSyntax,
		`{"size_quota": {"limit": 5}}`: ErrInvalid,
		`{"retention": {"retentionTimeInMinutes": 10}}`:            ErrInvalid,
		`{"subscription_types": ["Broadcast"]}`:                    ErrInvalid,
		`{"schema_compatibility": "full"}`:                         ErrInvalid,
		`{"auto_create_topics": {"allowAutoTopicCreation": true}}`: ErrInvalid,
	} {
		_, err := patched(text)
		require.ErrorIs(t, err, want, text)
	}
	require.ErrorIs(t, (&Settings{MaxTopics: new(1)}).Check(OnTopic), ErrInvalid)
	for name, text := range map[string]string{
		"maxMessageSize": "99999999", "maxProducersPerTopic": "many", "defaultRetentionTimeInMinutes": "9999999999", "allowAutoTopicCreationType": "big",
	} {
		_, err := Defaults{name: text}.Settings()
		require.ErrorIs(t, err, ErrInvalid, name)
	}
	require.ErrorIs(t, json.Unmarshal([]byte(`["produce", "admin"]`), new(Grant)), ErrInvalid)
}

func TestDefaultsCombine(t *testing.T) {
	s, err := Defaults{
		"allowAutoTopicCreationType": "partitioned", "defaultNumPartitions": "3", "brokerDeleteInactiveTopicsEnabled": "TRUE",
		"backlogQuotaDefaultLimitSecond": "5", "backlogQuotaDefaultRetentionPolicy": "consumer_backlog_eviction", "defaultRetentionTimeInMinutes": "0",
	}.Settings()
	require.NoError(t, err)
	want := Builtin
	want.AutoPartitions, want.Inactive = 3, Inactive{Delete: true, After: time.Minute}
	want.AgeQuota, want.Retention = Quota{5, EvictBacklog}, Retention{Explicit: true}
	require.Equal(t, &want, Builtin.With(s))
}

// A sender that always waits as told gets the rate, plus one bucket and one entry.
func TestLimiterKeepsToTheRate(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		rate := Rate{Messages: 1 + random.Int64N(100), Bytes: 1 + random.Int64N(10_000), Period: time.Duration(1+random.IntN(5)) * time.Second}
		const periods, mostMessages, mostBytes = 100, 10, 2000
		var l Limiter
		var messages, bytes int64
		now := time.Unix(1, 0)
		for end := now.Add(periods * rate.Period); ; {
			if now = now.Add(l.Wait(rate, now)); now.After(end) {
				break
			}
			require.Zero(t, l.Wait(rate, now), "seed %d", seed)
			m, b := 1+random.Int64N(mostMessages), random.Int64N(mostBytes)
			l.Spend(rate, now, m, b)
			messages, bytes = messages+m, bytes+b
		}
		require.LessOrEqual(t, messages, (periods+1)*rate.Messages+mostMessages, "seed %d", seed)
		require.LessOrEqual(t, bytes, (periods+1)*rate.Bytes+mostBytes, "seed %d", seed)
		require.Greater(t, max(float64(messages)/float64(rate.Messages), float64(bytes)/float64(rate.Bytes)), 0.7*periods, "seed %d", seed)
		require.Zero(t, l.Wait(Rate{}, now), "lifting the limit forgives the debt")
	}
}

func TestARelativeRateKeepsUpWithProducers(t *testing.T) {
	rate, now := Rate{Messages: 1, Relative: true}, time.Unix(1, 0)
	var l Limiter
	l.Earn(rate, now, 100, 0)
	l.Spend(rate, now, 100, 0)
	require.Zero(t, l.Wait(rate, now))
	l.Spend(rate, now, 1, 0)
	require.Equal(t, time.Second, l.Wait(rate, now))
}
