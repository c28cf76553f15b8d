package wan

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTablesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"plain":         "from,to,rtt_ms\neast,west,62.5\n",
		"windows":       "\ufeff\"From\",TO,Rtt_Ms\r\n\r\neast,west,62.5\r\n,,\r\n  \r\n",
		"other columns": "note,rtt_ms,to,from,price\n\"a, b\",62.5,west,east\n",
		"words":         "Round trips\rFrom,To,RTT (ms)\reast,west,62.5\r",
		"spaces":        "from, to, rtt_ms\n east , \"west\", 62.5 ",
		"repeats":       "from,to,rtt_ms\neast,east,1\neast,west,62.5\neast,west,62.50\n",
	} {
		table, err := ReadTable(strings.NewReader(text))
		require.NoError(t, err, name)
		require.Equal(t, []string{"east", "west"}, table.Regions(), name)
		roundTrip, ok := table.RoundTrip("west", "east")
		require.True(t, ok, name)
		require.Equal(t, 62500*time.Microsecond, roundTrip, name)
	}
}

func TestBadTablesNameLineAndCause(t *testing.T) {
	const header = "from,to,rtt_ms\n"
	for text, want := range map[string]string{
		"":                          "no round trips",
		header:                      "no round trips",
		header + "a,b,1\nA,c,1\n":   `line 3: "A" was written "a" before`,
		"from:to:rtt_ms\n":          `line 1: no column "from"`,
		"\nfrom,to,to,rtt_ms\n":     `line 2: the header has two columns "to"`,
		header + "a,b\n":            "line 2: no value for rtt_ms",
		header + "\n,b,1\n":         "line 3: no value for from",
		header + "a,b,1,5\n":        "line 2: 4 fields",
		header + "a,b,NaN\n":        `line 2: rtt_ms is "NaN"`,
		header + "a,b,-1\n":         `line 2: rtt_ms is "-1"`,
		header + "a,b,60ms\n":       `line 2: rtt_ms is "60ms"`,
		header + "a\x1b,b,1\n":      "line 2: from is",
		header + "a,b,1\na,b,2\n":   "line 3: \"a\" to \"b\" is 2ms here, but 1ms on line 2",
		header + "a,b,1\n\"a,b,2\n": "line 3",
		strings.Repeat("x", 17<<20): "larger than 16 MiB",
	} {
		_, err := ReadTable(strings.NewReader(text))
		require.ErrorContains(t, err, want)
	}
}

func TestRates(t *testing.T) {
	for text, want := range map[string]Rate{"20mbit": 20 * Mbit, "1.5 Gbit/s": 1500 * Mbit, "8kbit": 8 * Kbit, "none": Unlimited} {
		got, err := ParseRate(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
		again, err := ParseRate(got.String())
		require.NoError(t, err)
		require.Equal(t, want, again)
	}
	for _, text := range []string{"", "20", "20mbps", "0mbit", "-1mbit", "nanmbit", "1e30gbit"} {
		_, err := ParseRate(text)
		require.Error(t, err, text)
	}
}
