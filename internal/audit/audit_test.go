package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func open(t *testing.T, dir string) *Log {
	l, err := Open(dir, "n")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func targets(t *testing.T, l *Log, q Query) (all []string) {
	page, err := l.Read(q)
	require.NoError(t, err)
	for _, r := range page.Records {
		all = append(all, r.Target)
	}
	return all
}

func TestTheLogIsBoundedAndDenialsPushNoChangeOut(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	l.denied.limit = 4096
	l.Add(Record{Target: "change", Outcome: Done})
	for i := range 200 {
		l.Add(Record{Target: strconv.Itoa(i), Outcome: Denied})
	}
	found := targets(t, l, Query{Limit: MaxLimit})
	require.Equal(t, "change", found[0])
	require.Greater(t, len(found), 20)
	require.Less(t, len(found), 80)
	for i, target := range found[1:] {
		require.Equal(t, strconv.Itoa(201-len(found)+i), target)
	}
}

func TestConcurrentWritersLoseNothingAcrossARotation(t *testing.T) {
	l := open(t, t.TempDir())
	l.changes.limit = 6000
	var writers sync.WaitGroup
	var want []string
	for i := range 60 {
		want = append(want, strconv.Itoa(i))
		writers.Go(func() { l.Add(Record{Target: strconv.Itoa(i), Outcome: Done}) })
	}
	writers.Wait()
	require.FileExists(t, l.changes.older())
	require.ElementsMatch(t, want, targets(t, l, Query{Limit: 60}))
	require.Empty(t, l.Conditions())
}

func TestQueries(t *testing.T) {
	l := open(t, t.TempDir())
	for i, outcome := range []Outcome{Done, Denied, Refused, Denied, Failed} {
		l.Add(Record{Target: fmt.Sprint(i), Outcome: outcome})
	}
	page, err := l.Read(Query{Limit: 2})
	require.NoError(t, err)
	require.True(t, page.More)
	third := page.Records[0].Time
	require.Equal(t, []string{"3", "4"}, targets(t, l, Query{Since: third, Limit: 9}))
	require.Equal(t, []string{"0", "1", "2"}, targets(t, l, Query{Until: third, Limit: 9}))
}

func TestATornLineSpoilsNoOther(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	l.Add(Record{Target: "a\n\"b\"", Outcome: Done})
	_, err := l.changes.file.WriteString(`{"time":"20`)
	require.NoError(t, err)
	require.NoError(t, l.Close())
	l = open(t, dir)
	l.Add(Record{Target: strings.Repeat("é", 5000), Outcome: Done})
	require.Equal(t, []string{"a\n\"b\"", strings.Repeat("é", maxTarget/2) + "…"}, targets(t, l, Query{Limit: 9}))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "format"), []byte("2\n"), 0o600))
	_, err = Open(dir, "n")
	require.ErrorContains(t, err, "has format")
}

func TestALogThatCannotBeWrittenSaysSo(t *testing.T) {
	l := open(t, t.TempDir())
	require.NoError(t, os.Mkdir(l.changes.newer(), 0o700))
	l.Add(Record{Outcome: Done})
	require.Len(t, l.Conditions(), 1)
	require.NoError(t, os.Remove(l.changes.newer()))
	l.Add(Record{Outcome: Done})
	require.Empty(t, l.Conditions())
}
