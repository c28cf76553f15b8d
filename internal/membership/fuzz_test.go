package membership

import (
	"encoding/base64"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzToken(f *testing.F) {
	sample, err := json.Marshal(Token{Cluster: "east", Authority: "abababababababababababababababababababababababababababababababab", Addresses: []string{"a:1"}, Secret: "s"})
	require.NoError(f, err)
	encode := func(body []byte) string { return tokenPrefix + base64.RawURLEncoding.EncodeToString(body) }
	fuzztest.Run(f, []string{string(sample), encode(sample)}, func(t *testing.T, input []byte) {
		for _, text := range []string{string(input), encode(input)} {
			if token, err := ParseToken(text); err == nil {
				require.NotEmpty(t, token.Addresses)
				wrapped, err := ParseToken(" " + text + "\r\n")
				require.NoError(t, err)
				require.Equal(t, token, wrapped)
			}
		}
	})
}
