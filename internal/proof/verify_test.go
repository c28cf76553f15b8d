package proof

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func brief(ranges []Range) (all []string) {
	for _, r := range ranges {
		all = append(all, fmt.Sprintf("%s %d-%d", r.Kind, r.From, r.End))
	}
	return all
}

func TestVerifyNamesEachFault(t *testing.T) {
	type sides struct {
		a, b           *modelCluster
		source, copied *model
	}
	for name, c := range map[string]struct {
		plant func(sides)
		want  []string
	}{
		"none":                {func(sides) {}, nil},
		"all freed":           {func(s sides) { s.source.freed, s.copied.freed = 1000, 1000 }, nil},
		"open transaction":    {func(s sides) { s.source.hidden, s.copied.entries = 10, numbers(0, 990) }, nil},
		"not routed":          {func(s sides) { s.source.unrouted, s.copied.entries = true, nil }, nil},
		"behind":              {func(s sides) { s.copied.entries = numbers(0, 900) }, []string{"behind 900-1000"}},
		"dropped":             {func(s sides) { s.copied.entries = slices.Delete(s.copied.entries, 17, 18) }, []string{"diverged 17-18"}},
		"altered":             {func(s sides) { s.copied.entries[999] = -1 }, []string{"diverged 999-1000"}},
		"doubled":             {func(s sides) { s.copied.entries = slices.Insert(s.copied.entries, 5, 4) }, []string{"diverged 5-6", "ahead 1000-1001"}},
		"altered and freed":   {func(s sides) { s.copied.entries[3], s.copied.freed = -1, 990 }, []string{"diverged 0-990"}},
		"origin restored":     {func(s sides) { s.source.entries = numbers(0, 600) }, []string{"ahead 600-1000"}},
		"deleted":             {func(s sides) { delete(s.b.topics, orders) }, []string{"topic-missing 0-1000"}},
		"lost and made again": {func(s sides) { s.source.log, s.source.origin.Log, s.source.entries = 7, 7, nil }, []string{"ahead 0-1000"}},
		"topic lost":          {func(s sides) { delete(s.a.topics, orders) }, []string{"ahead 0-1000"}},
		"recreated": {func(s sides) {
			s.a.bury(orders)
			s.source.log, s.source.origin.Log, s.a.topics[orders] = 7, 7, s.source
		}, []string{"behind 0-1000"}},
		"deleted at origin": {func(s sides) { s.a.bury(orders) }, nil},
		"deleted on both":   {func(s sides) { s.a.bury(orders); s.b.bury(orders) }, nil},
		"deleted too soon":  {func(s sides) { s.a.bury(orders); s.copied.entries = numbers(0, 900) }, []string{"gap 900-1000"}},
		"before the start": {func(s sides) {
			s.copied.gaps = []topic.Gap{{Origin: s.source.origin, End: 9, Reason: topic.GapBeforeStart}}
		}, nil},
		"late join": {func(s sides) {
			s.copied.gaps = []topic.Gap{{Origin: s.source.origin, End: 9, Reason: topic.GapLateJoin}}
		}, []string{"gap 0-9"}},
		"gap":              {func(s sides) { s.copied.gaps = []topic.Gap{{Origin: s.source.origin, From: 3, End: 9}} }, []string{"gap 3-9"}},
		"origin down":      {func(s sides) { s.a.down = true }, []string{"unreachable 0-0"}},
		"destination down": {func(s sides) { s.b.down = true }, []string{"unreachable 0-0"}},
		"source silent":    {func(s sides) { s.source.failure = "no stores" }, []string{"unreachable 0-0"}},
		"copy silent":      {func(s sides) { s.copied.failure = "no stores" }, []string{"unreachable 0-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := twoClusters(1000)
				c.plant(sides{a, b, a.topics[orders], b.topics[orders]})
				report := verifyModels(t.Context(), a, b, nil)
				require.Equal(t, c.want, brief(report.Problems))
				require.Equal(t, c.want == nil, report.Verified)
				require.Equal(t, c.want == nil, report.Routes[0].Verified)
			})
		})
	}
}

func TestVerifyUnderTrafficFindsTheFirstDifference(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			count := 1 + random.IntN(300)
			a, b := twoClusters(count)
			source, copied := a.topics[orders], b.topics[orders]
			copied.entries = copied.entries[:random.IntN(count+1)]
			var want []string
			if at := random.IntN(count); seed%2 == 0 && at < len(copied.entries) {
				copied.entries[at], want = -1, []string{fmt.Sprintf("diverged %d-%d", at, at+1)}
			}
			report := verifyModels(t.Context(), a, b, func(string, query) {
				source.entries = numbers(0, len(source.entries)+random.IntN(20))
				copied.entries = append(copied.entries, numbers(len(copied.entries), min(len(copied.entries)+60, len(source.entries)))...)
			})
			require.Equal(t, want, brief(report.Problems), "seed %d", seed)
		})
	}
}

func TestVerifyOfManyTopicsAsksLittle(t *testing.T) {
	a, b := twoClusters(0)
	for i := range 10_000 {
		name, log := names.Topic(fmt.Sprint(orders, i)), segment.LogID(rand.Uint64())
		origin := topic.Origin{Cluster: "a", Log: log}
		a.topics[name], b.topics[name] = &model{log: log, origin: origin, entries: []int{i}}, &model{log: log + 1, origin: origin, entries: []int{i}}
	}
	questions := 0
	report := verifyModels(t.Context(), a, b, func(string, query) { questions++ })
	require.Equal(t, []RouteReport{{From: "a", To: "b", Verified: true, Topics: 10_001, Entries: 10_000}}, report.Routes)
	require.Equal(t, 2, questions)

	sent, err := b.survey(query{All: true}, time.Unix(1, 0).UTC())
	require.NoError(t, err)
	text, err := json.Marshal(sent)
	require.NoError(t, err)
	require.Less(t, len(text), 60*10_000)
	var arrived survey
	require.NoError(t, json.Unmarshal(text, &arrived))
	require.Equal(t, sent, arrived)
}

func TestScanFindsDamage(t *testing.T) {
	origin := topic.Origin{Cluster: "a", Log: 1}
	for name, c := range map[string]struct {
		plant func(runs []topic.Run) []topic.Run
		freed bool
		want  []string
	}{
		"none":     {plant: func(r []topic.Run) []topic.Run { return r }},
		"freed":    {plant: func(r []topic.Run) []topic.Run { return r[1:] }, freed: true},
		"payload":  {plant: func(r []topic.Run) []topic.Run { r[1].Entries[2].Data[12]++; return r }, want: []string{"damaged 12-13"}},
		"replaced": {plant: func(r []topic.Run) []topic.Run { r[1].Entries[2].Data = data(-1); return r }, want: []string{"damaged 10-20"}},
		"last":     {plant: func(r []topic.Run) []topic.Run { r[2].Entries[2].Data = data(-1); return r }, want: []string{"damaged 20-30"}},
		"record":   {plant: func(r []topic.Run) []topic.Run { return slices.Delete(r, 1, 2) }, want: []string{"damaged 10-20"}},
		"head":     {plant: func(r []topic.Run) []topic.Run { return r[1:] }, want: []string{"damaged 0-10"}},
		"gap": {plant: func(r []topic.Run) []topic.Run {
			r[1] = topic.Run{Origin: origin, From: r[2].From, Skipped: topic.GapFreed}
			return r
		}},
		"tail": {plant: func(r []topic.Run) []topic.Run { return r[:2] }, want: []string{"damaged 20-30"}},
	} {
		var runs []topic.Run
		for from := 0; from < 30; from += 10 {
			run := topic.Run{Origin: origin, From: markAfter(numbers(0, from))}
			for _, n := range numbers(from, from+10) {
				run.Entries = append(run.Entries, entry.Entry{Offset: uint64(n), Messages: 1, Data: data(n)})
			}
			runs = append(runs, run)
		}
		sc := scan{Freed: c.freed, Claimed: []held{{origin, markAfter(numbers(0, 30))}}}
		for _, run := range c.plant(runs) {
			sc.take(run)
		}
		sc.finish()
		require.Equal(t, c.want, brief(sc.Damage), name)
	}
}
