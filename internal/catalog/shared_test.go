package catalog

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

func field(name string) policy.Field {
	f, _ := policy.FieldNamed(name)
	return f
}

// overTheWire also makes a copy.
func overTheWire(t *testing.T, shared Shared) (arrived Shared) {
	require.NoError(t, json.Unmarshal(encode(shared), &arrived))
	return arrived
}

// Clusters edit at random, while news of any age arrives in any order, or never.
func TestSettingsConverge(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		configs := []*Config{{}, {}, {}, {}}
		var underWay []Shared
		for range 60 {
			at := random.IntN(len(configs))
			f := field([]string{"ttl", "max_producers", "max_topics"}[random.IntN(3)])
			value := []byte([]string{"null", "1", "2", "3"}[random.IntN(4)])
			edit := func(edit func(*Config) error) {
				require.NoError(t, (&Catalog{cluster: fmt.Sprint(at)}).revise(&configs[at], policy.OnNamespace, edit))
				underWay = append(underWay, overTheWire(t, configs[at].Shared()))
			}
			switch action := random.IntN(10); {
			case action < 3:
				edit(func(c *Config) error { return c.SetShared(f, value) })
				// A change made here beats all that was seen here.
				if mine := configs[at].Shared(); f.Shared() && mine[f.Name].Value != nil {
					require.EqualValues(t, value, mine[f.Name].Value, "seed %d", seed)
				}
			case action == 3:
				before := configs[at].Shared()
				edit(func(c *Config) error { return c.SetLocal(f, value) })
				require.Equal(t, before, configs[at].Shared(), "seed %d", seed)
			case action == 4:
				edit(func(c *Config) error {
					c.AddProperties(map[string]string{"<k>": string(value)})
					c.Grant("role", policy.Produce)
					return nil
				})
			case action == 5 && random.IntN(4) == 0:
				configs[at] = &Config{} // deleted and made again
			case len(underWay) > 0:
				require.NoError(t, configs[at].Merge(underWay[random.IntN(len(underWay))]))
			}
		}
		for _, c := range configs {
			underWay = append(underWay, overTheWire(t, c.Shared()))
		}
		for _, c := range configs {
			for _, i := range random.Perm(len(underWay)) {
				require.NoError(t, c.Merge(underWay[i]))
			}
			require.NoError(t, c.SetLocal(field("ttl"), unset))
			require.Equal(t, configs[0].Shared(), c.Shared(), "seed %d", seed)
			require.Equal(t, configs[0].Properties, c.Properties, "seed %d", seed)
			require.Equal(t, configs[0].Policy.TTLSeconds, c.Policy.TTLSeconds, "seed %d", seed)
			require.NotContains(t, c.Shared(), "max_topics")
		}
	}
}

func TestMergeTakesOnlyWhatIsShared(t *testing.T) {
	version := Version{Counter: 1, Cluster: "west"}
	for _, theirs := range []Shared{
		{"offload_policies": {version, []byte(`{}`)}}, {"grants": {version, []byte(`{}`)}}, {"ttl": {version, []byte(`-5`)}},
		{"properties": {version, []byte(`3`)}}, {"ttl": {Version{Counter: 1 << 63}, []byte(`5`)}},
	} {
		require.ErrorIs(t, new(Config).Merge(theirs), ErrPolicy)
	}
}

func TestPlans(t *testing.T) {
	for text, want := range map[string]string{
		"none":                "",
		" b , a,b":            "a>b b>a",
		"edge?,hub":           "edge1>edge2 edge1>hub edge2>edge1 edge2>hub hub>edge1 hub>edge2",
		"edge*>hub,hub>edge1": "edge1>hub edge2>hub hub>edge1",
		"*>hub":               "edge1>hub edge2>hub",
		"later*>hub":          "",
		"a>b>c,a>b":           "a>b a>b>c b>c",
		"a>b>c>d":             "a>b a>b>c a>c>d b>c b>c>d c>d",
		"edge*>hub>edge*":     "edge1>hub edge1>hub>edge2 edge2>hub edge2>hub>edge1 hub>edge1 hub>edge2",
		"a>b>a":               "error: is a loop",
		"a>b>d,a>c>d":         "error: two upstreams, b and c",
		"a>b>c,a>c":           "error: two upstreams, b and a",
		"a>edge*>hub":         "error: two upstreams",
		"a":                   "error: names one cluster",
		"a,b>c":               "error: mixes",
		"a>":                  "error: invalid name",
		"edge[12]>hub":        "error: invalid name",
	} {
		var routes []Route
		plan, err := ParsePlan(text)
		if err == nil {
			routes, err = plan.Routes([]string{"edge1", "edge2", "hub"})
		}
		if reason, refused := strings.CutPrefix(want, "error: "); refused {
			require.ErrorContains(t, err, reason, text)
			continue
		}
		require.NoError(t, err, text)
		require.NoError(t, checkRoutes(routes), text)
		var got []string
		for _, r := range routes {
			got = append(got, strings.Replace(r.From+">"+r.Via+">"+r.To, ">>", ">", 1))
		}
		require.Equal(t, want, strings.Join(got, " "), text)
	}
}
