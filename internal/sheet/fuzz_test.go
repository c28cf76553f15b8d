package sheet

import (
	"bytes"
	"math"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzRead(f *testing.F) {
	seeds := []string{
		"from,to,rtt_ms\neast,west,62.5\n", "\ufeff# note\r\nFrom;To;RTT (ms)\r\n\"a;b\";c;1,5\r\n",
		"title\n\nfrom\tto\trtt ms\na\tb\t1.234\n", "\xff\xfef\x00r\x00o\x00m\x00|\x00t\x00o\x00\n\x00a\x00|\x00b\x00",
	}
	fuzztest.Run(f, seeds, func(t *testing.T, text []byte) {
		line := 0
		_ = Read(bytes.NewReader(text), []string{"from", "to"}, []string{"rtt_ms"}, func(row Row) error {
			require.Greater(t, row.Line, line)
			line = row.Line
			require.True(t, row.Has("from") && utf8.ValidString(row.Text("from")))
			number, _ := row.Number("rtt_ms")
			require.False(t, math.IsNaN(number) || math.IsInf(number, 0))
			return nil
		})
	})
}
