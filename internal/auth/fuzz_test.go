package auth

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzFiles(f *testing.F) {
	public, err := x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	require.NoError(f, err)
	seeds := []string{
		strings.Repeat("secret", 8) + "\r\n", base64Secret + strings.Repeat("AAAA", 12), "\xff\xfea\x00:\x00b\x00",
		"# users\nann:$apr1$saltsalt$" + strings.Repeat("a", 22) + "\nbob:$2y$04$" + strings.Repeat("a", 53) + ":note\n",
		string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})), string(Identity{Role: "r", Method: Token}.Append(nil)),
	}
	fuzztest.Run(f, seeds, func(t *testing.T, content []byte) {
		secrets, _ := parseSecret(content)
		for _, secret := range secrets {
			require.NotEmpty(t, secret)
		}
		if p, err := parsePasswords(content); err == nil {
			require.NotEmpty(t, p.users)
			require.NotContains(t, p.users, "")
		}
		if all, err := parsePublicKeys(content); err == nil {
			require.NotEmpty(t, all)
		}
		id := ReadIdentity(&varint.Decoder{Rest: content})
		require.Equal(t, id, ReadIdentity(&varint.Decoder{Rest: id.Append(nil)}))
	})
}
