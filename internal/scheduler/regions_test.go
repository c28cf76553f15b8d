package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func letters(regions string) []string { return strings.Split(regions, "") }

func TestNewSegmentsFollowTheWish(t *testing.T) {
	for _, c := range []struct {
		cluster, allowed string
		wish             wish
		want             string
	}{
		{"e1 f1 w1", "e", wish{}, "e 1/1"},
		{"e1 e2 f1 w1", "ew", wish{}, "ewe 2/2"},
		{"e1 f1 w1:down", "ew", wish{}, "e 1/1"},
		{"e1 f1 w1:down", "ew", wish{durability: catalog.Durability{Regions: 2}}, "waits"},
		{"e1 f1 w1:down", "w", wish{}, "waits"},
		{"e1:drain f1 w1", "ew", wish{durability: local}, "w 1/1"},
		{"e1 f1 w1 z1", "", wish{order: letters("ezf")}, "ezf 2/2"},
		{"e1 f1 w1 z1:down", "", wish{order: letters("ezf")}, "efw 2/2"},
		{"e1 f1 w1", "", wish{thrifty: true, order: letters("ew")}, "ew 2/2"},
		{"e1 e2 f1 w1", "", wish{thrifty: true, order: letters("ew")}, "ewe 2/2"},
		{"e1 e2 e3 w1", "", wish{thrifty: true, durability: catalog.Durability{Regions: 1}}, "eee 2/1"},
	} {
		got := "waits"
		if p, err := place(confine(cluster(c.cluster), letters(c.allowed)), c.wish, "topic", nil); err == nil {
			got = fmt.Sprintf("%s %d/%d", regionLetters(p.ensemble), p.rule.Acks, p.rule.Regions)
		}
		require.Equal(t, c.want, got, "%+v", c)
	}
}

func TestSealedSegmentsFollowTheWish(t *testing.T) {
	one, pair, two := log.Rule{Acks: 1, Regions: 1}, log.Rule{Acks: 2, Regions: 1}, log.Rule{Acks: 2, Regions: 2}
	for _, c := range []struct {
		why, cluster, allowed, from string
		rule                        log.Rule
		wish                        wish
		want                        string
	}{
		{"narrowed", "e1 e2 f1 w1", "e", "e1 f1 w1", two, wish{}, "ee"},
		{"narrowed to a store that is down", "f1 e1:down w1", "e", "f1 w1", two, wish{}, "fw"},
		{"a better order recopies nothing", "e1 f1 w1 z1", "", "e1 f1 w1", two, wish{order: letters("ezf")}, "efw"},
		{"a replacement follows it", "e1 f1 w1 z1", "", "e1 f1", two, wish{order: letters("ezf")}, "efz"},
		{"thrift adds no crossing", "e1 f1 w1", "", "e1 w1", two, wish{thrifty: true}, "ew"},
		{"thrift takes no copy away", "e1 f1 w1", "", "e1 f1 w1", two, wish{thrifty: true}, "efw"},
		{"thrift keeps the rule", "e1 f1 w1:gone", "", "e1 w1", two, wish{thrifty: true}, "ef"},
		{"cold keeps the cheapest other", "e1 f1 w1 z1", "", "e1 f1 w1", two, wish{cold: "z", order: letters("wef")}, "wz"},
		{"cold with two stores", "e1 f1 w1 z1 z2 z3", "", "e1 f1 w1", two, wish{cold: "z", order: letters("efw")}, "ezz"},
		{"cold and local", "e1 e2 z1 z2", "", "e1 e2", pair, wish{durability: local, cold: "z"}, "zz"},
		{"cold never leaves one of two", "e1 e2 z1", "", "e1 e2", pair, wish{durability: local, cold: "z"}, "ez"},
		{"cold with three regions", "e1 f1 w1 z1", "", "e1 f1 w1", two, wish{durability: catalog.Durability{Regions: 3}, cold: "z"}, "efz"},
		{"the cold region is full", "e1 z1:full", "", "e1", one, wish{durability: local, cold: "z"}, "e"},
		{"the cold region is lost", "e1 f1 w1 z1:gone", "", "e1 z1", two, wish{cold: "z"}, "efw"},
	} {
		got := letters(regionLetters(repair(t, confine(cluster(c.cluster), letters(c.allowed)), c.wish, sealedOn(c.from, c.rule)).Ensemble))
		slices.Sort(got)
		require.Equal(t, c.want, strings.Join(got, ""), c.why)
	}
}

func TestNothingIsPlacedOutside(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all, w := anyCluster(t), anyWish(t)
		p := &policy.Effective{Regions: rapid.SliceOfN(anyRegion, 1, 3).Draw(t, "allowed")}
		v := confine(all, p.Regions)
		if fresh, err := place(v, w, "topic", nil); err == nil {
			require.False(t, strays(p, fresh.ensemble))
		}
		if n, err := chooseShadow(v, "topic", anyRegion.Draw(t, "client")); err == nil {
			require.True(t, p.Allows(n.Region))
		}
		holder := rapid.SampledFrom(all.Nodes).Draw(t, "holder")
		s := repair(t, v, w, sealedOn(holder.Name, log.Rule{Acks: 1, Regions: 1}))
		require.NotEmpty(t, wholeCopies(v, &s))
		require.False(t, strays(p, slices.DeleteFunc(s.Ensemble, func(m log.Member) bool { return m.Store == holder.Store })))
	})
}

func TestPoliciesThatTheClusterCannotFollow(t *testing.T) {
	v := cluster("e1 f1:drain w1:down")
	for want, p := range map[string]policy.Effective{
		`no region "moon"`:     {Regions: []string{"e", "moon"}},
		`no region "mars"`:     {Cold: policy.Cold{To: "mars"}},
		"f, which has no":      {Cold: policy.Cold{To: "f"}},
		"no broker is up in t": {Regions: letters("w")},
	} {
		require.ErrorContains(t, checkPolicies(v, usual, &p), want)
	}
	require.ErrorContains(t, checkPolicies(v, catalog.Durability{Regions: 2}, &policy.Effective{Regions: letters("ew")}), "in the allowed regions")
	require.NoError(t, checkPolicies(v, usual, &policy.Effective{Regions: letters("e"), Cold: policy.Cold{To: "s3://bucket"}}))
}
