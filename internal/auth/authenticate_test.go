package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

var quiet = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func open(t *testing.T, s Settings) *Authenticator {
	s.Superusers = []string{"root"}
	a, err := NewAuthenticator(s, quiet)
	require.NoError(t, err)
	return a
}

func accepts(t *testing.T, a *Authenticator, method, data, role string) Identity {
	t.Helper()
	id, err := a.Authenticate(t.Context(), Credentials{Method: method, Data: data})
	require.NoError(t, err)
	require.Equal(t, role, id.Role)
	require.Equal(t, role == "root", id.Super)
	return id
}

func refuses(t *testing.T, a *Authenticator, method, data, reason string) {
	t.Helper()
	id, err := a.Authenticate(t.Context(), Credentials{Method: method, Data: data})
	require.ErrorIs(t, err, ErrUnauthenticated)
	require.ErrorContains(t, err, reason)
	require.Zero(t, id)
}

func sign(method jwt.SigningMethod, key any, claims jwt.MapClaims) string {
	return must(jwt.NewWithClaims(method, claims).SignedString(key))
}

// asSaved returns a text file in the ways that editors save one.
func asSaved(text string) []string {
	crlf := strings.ReplaceAll(text+"\n", "\n", "\r\n")
	return []string{
		text, text + "\n", "\n\n" + text + "\n\n", crlf, "\uFEFF" + crlf,
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
	}
}

func TestTokens(t *testing.T) {
	secret := NewSecret()
	private, public, err := NewKeyPair()
	require.NoError(t, err)
	a := open(t, Settings{JWTSecret: write(t, string(secret)), JWTPublicKey: write(t, string(public)), AnonymousRole: "guest"})
	hmac := func(claims jwt.MapClaims) string { return sign(jwt.SigningMethodHS256, secret, claims) }
	soon := time.Now().Add(time.Hour).Truncate(time.Second)

	accepts(t, a, "", "", "guest")
	accepts(t, a, "none", "", "guest")
	accepts(t, a, Token, hmac(jwt.MapClaims{"sub": "root"})+"\n", "root")
	require.True(t, soon.Equal(accepts(t, a, Token, must(must(KeySigner(write(t, string(private)))).Sign("bob", soon)), "bob").Expires))

	root := jwt.MapClaims{"sub": "root"}
	for token, reason := range map[string]string{
		"": "not a JWT", "a.b.c": "not a JWT", strings.Repeat("a", maxToken+1): "longer than",
		sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, root): "not signed",
		sign(jwt.SigningMethodHS256, NewSecret(), root):                     "not signed",
		sign(jwt.SigningMethodHS256, public, root):                          "not signed",
		hmac(jwt.MapClaims{"sub": "root", "exp": 1}):                        "expired",
		hmac(jwt.MapClaims{"sub": "root", "exp": "never"}):                  "exp",
		hmac(jwt.MapClaims{"sub": "root", "nbf": soon.Unix()}):              "not valid yet",
		hmac(jwt.MapClaims{"sub": 7}):                                       "names no role",
		hmac(jwt.MapClaims{"sub": "a\nb"}):                                  "control characters",
	} {
		refuses(t, a, Token, token, reason)
	}
	refuses(t, a, Basic, "root:x", "not accepted")
	refuses(t, a, Certificate, "", "not accepted")

	a = open(t, Settings{JWTSecret: write(t, string(secret)), RoleClaim: "team"})
	accepts(t, a, Token, hmac(jwt.MapClaims{"sub": "root", "team": "ops"}), "ops")
	refuses(t, a, "", "", "credentials are needed")
}

func TestKeyFiles(t *testing.T) {
	claims, secret := jwt.MapClaims{"sub": "bob"}, NewSecret()
	private, public, err := NewKeyPair()
	require.NoError(t, err)
	for i, saved := range asSaved(string(secret)) {
		a := open(t, Settings{JWTSecret: write(t, saved), JWTPublicKey: write(t, asSaved(string(public))[i])})
		accepts(t, a, Token, sign(jwt.SigningMethodHS256, secret, claims), "bob")
		accepts(t, a, Token, sign(jwt.SigningMethodHS256, []byte(saved), claims), "bob")
		accepts(t, a, Token, must(must(KeySigner(write(t, asSaved(string(private))[i]))).Sign("bob", time.Time{})), "bob")
	}
	for _, ends := range [][2]string{{" ", "\n"}, {"\uFEFF", "\r\n"}, {"\xff\xfe", "\n\x00"}, {"\xfe\xff", " "}} {
		binary := []byte(ends[0] + strings.Repeat("\x91\x8c\x07\x53", 8) + ends[1])
		require.Equal(t, keys{binary}, must(parseSecret(binary)))
		require.Equal(t, keys{binary}, must(parseSecret([]byte(base64Secret+base64.StdEncoding.EncodeToString(binary)+"\n"))))
	}

	// Pulsar's tool writes DER.
	key := must(rsa.GenerateKey(rand.Reader, minRSABits))
	a := open(t, Settings{JWTPublicKey: write(t, string(must(x509.MarshalPKIXPublicKey(key.Public()))))})
	accepts(t, a, Token, must(must(KeySigner(write(t, string(must(x509.MarshalPKCS8PrivateKey(key)))))).Sign("bob", time.Time{})), "bob")
	refuses(t, a, Token, sign(jwt.SigningMethodHS256, []byte{}, claims), "not signed")
}

func TestSettingsThatCannotWork(t *testing.T) {
	private, public, err := NewKeyPair()
	require.NoError(t, err)
	secret, root := write(t, string(NewSecret())), []string{"root"}
	for reason, s := range map[string]Settings{
		"--superusers needs":        {Superusers: root},
		"--anonymous-role needs":    {AnonymousRole: "guest"},
		"--superusers must name":    {JWTSecret: secret},
		"is one of --superusers":    {JWTSecret: secret, Superusers: root, AnonymousRole: "root"},
		"--superusers: invalid":     {JWTSecret: secret, Superusers: []string{"root", ""}},
		"--oidc-audience go":        {OIDCIssuer: "https://issuer.test", Superusers: root},
		"--oidc-keys needs":         {JWTSecret: secret, OIDCKeys: "https://issuer.test", Superusers: root},
		"must be an https://":       {OIDCIssuer: "http://issuer.test", OIDCAudience: "a", Superusers: root},
		"--role-claim needs":        {Htpasswd: secret, RoleClaim: "team", Superusers: root},
		"--jwt-secret: open":        {JWTSecret: secret + "x", Superusers: root},
		"has 5 bytes":               {JWTSecret: write(t, "short\n"), Superusers: root},
		"not a shared secret":       {JWTSecret: write(t, string(public)), Superusers: root},
		"holds a private key":       {JWTPublicKey: write(t, string(private)), Superusers: root},
		"not a public key":          {JWTPublicKey: secret, Superusers: root},
		"line 3 is not USER:HASH":   {Htpasswd: write(t, "# staff\n\nbob:hunter2\n"), Superusers: root},
		"line 2: user \"ann\" appe": {Htpasswd: write(t, apr1Line+"\n"+apr1Line), Superusers: root},
		"lists no user":             {Htpasswd: write(t, "\r\n"), Superusers: root},
	} {
		_, err := NewAuthenticator(s, quiet)
		require.ErrorContains(t, err, reason)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

// apr1Line is for the password "a:b", from `openssl passwd -apr1`.
const apr1Line = "ann:$apr1$FsgD0aBf$xSrnLMgMiSY/LiA2L40kQ0"

// countedHash counts the uses of a slow hash.
type countedHash struct{ uses atomic.Int32 }

func (h *countedHash) MatchesPassword(password string) bool {
	h.uses.Add(1)
	return password == "right"
}

func TestPasswords(t *testing.T) {
	bob := "bob:" + string(must(bcrypt.GenerateFromPassword([]byte("pässword"), bcrypt.MinCost)))
	for _, saved := range asSaved("# staff\n" + apr1Line + "\n\n" + bob) {
		a := open(t, Settings{Htpasswd: write(t, saved)})
		accepts(t, a, Basic, "ann:a:b", "ann")
		accepts(t, a, Basic, "bob:pässword", "bob")
		for _, wrong := range []string{"ann:a", "ann", "bob:a:b", "eve:a:b", ":a:b", "", "ann:" + strings.Repeat("a", 1<<20)} {
			refuses(t, a, Basic, wrong, errPassword.Error())
		}
	}

	a, hash := open(t, Settings{Htpasswd: write(t, bob)}), new(countedHash)
	p := a.passwords.get()
	p.users["bob"].hash = hash
	for range 10 {
		accepts(t, a, Basic, "bob:right", "bob")
	}
	require.EqualValues(t, 1, hash.uses.Load())
	refuses(t, a, Basic, "bob:wrong", "wrong")
	require.True(t, p.users["bob"].turn.TryAcquire(1))
	accepts(t, a, Basic, "bob:right", "bob") // It does not queue behind guesses.
}

func TestChangedFilesApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		path := write(t, apr1Line)
		a := must(NewAuthenticator(Settings{Htpasswd: path, Superusers: []string{"root"}}, slog.New(slog.NewTextHandler(&log, nil))))
		replace := func(content string) {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
			time.Sleep(rereadAfter)
		}
		for range 2 {
			replace("half a li")
			accepts(t, a, Basic, "ann:a:b", "ann")
		}
		require.Equal(t, 1, strings.Count(log.String(), "cannot be used"))
		replace(strings.Replace(apr1Line, "ann", "amy", 1))
		accepts(t, a, Basic, "amy:a:b", "amy")
		refuses(t, a, Basic, "ann:a:b", "wrong")
	})
}

// provider is an OpenID Connect provider that is reached without a network.
type provider struct {
	keys     atomic.Pointer[[]string]
	down     atomic.Bool
	requests atomic.Int32
}

const issuerURL = "https://issuer.test"

func keyNamed(id string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte(id), ed25519.SeedSize))
}

func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	p.requests.Add(1)
	w := httptest.NewRecorder()
	switch {
	case p.down.Load():
		w.WriteHeader(http.StatusBadGateway)
	case r.URL.Path == "/.well-known/openid-configuration":
		fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": "%[1]s/keys"}`, issuerURL)
	case r.URL.Path == "/keys":
		var set []map[string]string
		for _, id := range *p.keys.Load() {
			x := base64.RawURLEncoding.EncodeToString(keyNamed(id).Public().(ed25519.PublicKey))
			set = append(set, map[string]string{"kty": "OKP", "crv": "Ed25519", "kid": id, "x": x})
		}
		w.Body.Write(must(json.Marshal(map[string]any{"keys": set})))
	}
	return w.Result(), nil
}

func TestOpenIDConnect(t *testing.T) {
	for _, keysURL := range []string{"", issuerURL + "/keys"} {
		synctest.Test(t, func(t *testing.T) {
			p := new(provider)
			a := open(t, Settings{OIDCIssuer: issuerURL, OIDCAudience: "queue", OIDCKeys: keysURL})
			a.issuer = newIssuer(a.settings, p, quiet)
			token := func(key string, changes ...any) string {
				claims := jwt.MapClaims{"iss": issuerURL, "aud": []string{"other", "queue"}, "sub": "bob", "exp": time.Now().Unix() + 60}
				for i := 0; i < len(changes); i += 2 {
					claims[changes[i].(string)] = changes[i+1]
				}
				unsigned := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims)
				unsigned.Header["kid"] = key
				return must(unsigned.SignedString(keyNamed(key)))
			}
			p.down.Store(true)
			_, err := a.Authenticate(t.Context(), Credentials{Method: Token, Data: token("1")})
			require.ErrorIs(t, err, ErrUnavailable)

			p.down.Store(false)
			p.keys.Store(&[]string{"1"})
			time.Sleep(fetchPause)
			require.False(t, accepts(t, a, Token, token("1"), "bob").Expires.IsZero())
			refuses(t, a, Token, token("1", "aud", "other"), "audience")
			refuses(t, a, Token, token("1", "iss", "https://other.test"), "different provider")
			refuses(t, a, Token, token("1", "exp", 1), "expired")
			before := p.requests.Load()
			for range 20 {
				refuses(t, a, Token, token("2"), "signature")
			}
			require.Equal(t, before, p.requests.Load(), "unknown keys do not flood the provider")

			p.keys.Store(&[]string{"1", "2"})
			time.Sleep(fetchPause)
			accepts(t, a, Token, token("2"), "bob")

			p.down.Store(true)
			time.Sleep(3 * keyLifetime)
			accepts(t, a, Token, token("1"), "bob")

			p.down.Store(false)
			p.keys.Store(&[]string{"2"})
			time.Sleep(keyLifetime)
			refuses(t, a, Token, token("1"), "signature")
			accepts(t, a, Token, token("2"), "bob")
		})
	}
}

func TestQuotaLeavesRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 1000
		q, held := NewQuota(size), map[string]int{}
		for range 200 {
			holder, n := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "holder"), rapid.IntRange(1, 100).Draw(t, "n")
			if rapid.IntRange(0, 9).Draw(t, "give") == 0 {
				q.Give(holder, held[holder])
				held[holder] = 0
			} else if q.Take(holder, n) {
				held[holder] += n
			}
			require.LessOrEqual(t, held[holder], size/2)
			require.True(t, q.Take("newcomer", size/16))
			q.Give("newcomer", size/16)
		}
		for holder, n := range held {
			q.Give(holder, n)
		}
		require.Empty(t, q.held)
		require.True(t, q.Take("", size))
		require.False(t, q.Take("", 1))
	})
}
