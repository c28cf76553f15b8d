package health

import (
	"bytes"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEveryCodeIsDeclaredOnceAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/monitoring.md")
	require.NoError(t, err)
	declared := map[string]bool{}
	for _, k := range Kinds {
		require.False(t, declared[k.Code], k.Code)
		declared[k.Code] = true
		row := fmt.Sprintf("| `%s` | %s | %s |", k.Code, k.Severity, k.Meaning)
		require.True(t, bytes.Contains(manual, []byte(row)), "docs/monitoring.md lacks %s", row)
	}
	literal := regexp.MustCompile(`(?:Code: +|\badd\()"([a-z]+(?:-[a-z]+)+)"`)
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		if bytes.Contains(source, []byte("health.Condition{")) {
			for _, m := range literal.FindAllSubmatch(source, -1) {
				require.True(t, declared[string(m[1])], "%s reports %s; declare it in internal/health/kinds.go", path, m[1])
			}
		}
		return err
	}))
}

func TestACauseReplacesItsEffects(t *testing.T) {
	given := []Condition{
		{Code: TopicsStalled, Subject: "a"}, {Code: TooFewStores, Subject: "a"}, {Code: TopicsStalled, Subject: "b"},
		{Code: LinkDown, Subject: "link x"}, {Code: LinkBehind, Subject: "link x"}, {Code: LinkBehind, Subject: "link y"},
	}
	require.Equal(t, []Condition{
		{Code: TooFewStores, Subject: "a", Effects: []string{TopicsStalled}},
		{Code: LinkDown, Subject: "link x", Effects: []string{LinkBehind}}, {Code: LinkBehind, Subject: "link y"},
	}, Fold(given))
	require.Empty(t, given[1].Effects)
	require.Equal(t, given[:1], Fold(given[:1]))
}

func TestAConditionIsLoggedWhenItStartsAndEnds(t *testing.T) {
	var out strings.Builder
	var j Journal
	logger, began := slog.New(slog.NewTextHandler(&out, nil)), time.Now().Add(-time.Hour)
	for i := range 3 {
		c := Condition{Code: DiskFull, Severity: Critical, Subject: "a", Problem: fmt.Sprint(i), Since: began.Add(time.Duration(i) * time.Minute)}
		j.Note(logger, []Condition{c, c})
		require.Equal(t, began, j.Backdate([]Condition{c})[0].Since)
	}
	j.Note(logger, []Condition{{Code: NodeDown, Severity: Warning, Subject: "for a moment"}})
	j.Note(logger, nil)
	require.Regexp(t, `^.*ERROR msg="condition started" code=disk-full subject=a.*\n.*INFO msg="condition ended" code=disk-full subject=a lasted=1h.*\n$`, out.String())
}
