package cli

import (
	"bytes"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzInput(f *testing.F) {
	seeds := []string{
		"1.5d", "512MiB", "7d,10GB", "1GB,evict", "1000,10MB", "forever", "off", "12:3:4", "2026-03-01T12:00:00Z", "east, west",
		"1h" + caughtUp, `{"s3ManagedLedgerOffloadBucket":"archive"}`, `{"version":1,"url":"http://a"}`,
		"memory: 1GiB\nroles: [broker, store]\n---\nregion: &a east\nzone: *a\n", "region,compute,egress\neast,1,0.02\n", "\xff\xfea\x00\r\x00\n\x00",
	}
	fuzztest.Run(f, seeds,
		rereads(parseRetention, formatRetention), rereads(parseSizeQuota, formatSizeQuota), rereads(parseAgeQuota, formatAgeQuota),
		rereads(parseInactive, formatInactive), rereads(parseRate, formatRate), rereads(parseAutoCreate, formatAutoCreate),
		rereads(parseRegions, formatRegions), rereads(parseSeconds, formatSeconds), rereads(parseDuration, time.Duration.String),
		func(_ *testing.T, input []byte) {
			text := string(input)
			parseMessageID(text)
			_ = new(startPoint).Set(text)
			_, _ = parseMoment(text)
			_, _ = parseContext(text)
			if offload, err := parseOffload(text); err == nil {
				formatOffload(offload)
			}
		},
		func(_ *testing.T, text []byte) { _, _ = settingsFile{}.Unmarshal(text) },
		func(t *testing.T, text []byte) {
			changes, err := readPrices(bytes.NewReader(text))
			require.True(t, err != nil || len(changes) > 0)
		},
		func(t *testing.T, text []byte) {
			var joined []byte
			require.NoError(t, splitRaw(iotest.HalfReader(bytes.NewReader(text)), func(line []byte) error {
				joined = append(append(joined, line...), '\n')
				return nil
			}))
			require.Equal(t, strings.TrimSuffix(string(text), "\n"), strings.TrimSuffix(string(joined), "\n"))
			_ = splitText(bytes.NewReader(text), func(line []byte) error {
				require.True(t, utf8.Valid(line))
				return nil
			})
		})
}

// rereads checks that a value which was accepted is printed in a form that is accepted.
func rereads[T any](parse func(string) (T, error), format func(T) string) func(*testing.T, []byte) {
	return func(t *testing.T, text []byte) {
		if value, err := parse(string(text)); err == nil {
			_, err = parse(format(value))
			require.NoError(t, err, "printed as %q", format(value))
		}
	}
}
