package policy

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

// The first byte of an input chooses the policy, and the default.
func FuzzParsers(f *testing.F) {
	seeds := []string{"\x00[\"produce\",\"consume\"]", "\x00s3://bucket/prefix"}
	for i, field := range Fields {
		seeds = append(seeds, string(rune(i))+string(encode(field.Applied())))
		if field.Name == "offload" {
			seeds = append(seeds, string(rune(i))+`{"managedLedgerOffloadDriver":"aws-s3","s3ManagedLedgerOffloadBucket":"archive","managedLedgerOffloadThresholdInBytes":5}`)
		}
	}
	defaults := DefaultNames()
	for i, name := range defaults {
		seeds = append(seeds, string(rune(i))+builtinDefaults[name])
	}
	fuzztest.Run(f, seeds, func(t *testing.T, input []byte) {
		if len(input) == 0 {
			return
		}
		field, name, text := Fields[int(input[0])%len(Fields)], defaults[int(input[0])%len(defaults)], input[1:]
		var s, again Settings
		if field.Set(&s, text) == nil && s.Check(OnNamespace) == nil {
			Builtin.With(&s).Cold.Bucket()
			require.NoError(t, json.Unmarshal(encode(&s), &again))
			require.Equal(t, Builtin.With(&s), Builtin.With(&again))
		}
		if s, err := (Defaults{name: string(text)}).Settings(); err == nil {
			Builtin.With(s)
		}
		var grant, regranted Grant
		if json.Unmarshal(text, &grant) == nil {
			require.NoError(t, json.Unmarshal(encode(grant), &regranted))
			require.Equal(t, grant, regranted)
		}
	})
}
