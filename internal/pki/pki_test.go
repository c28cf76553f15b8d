package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func issue(t *testing.T, hosts ...string) (*Authority, *Identity) {
	t.Helper()
	ca, err := NewAuthority("east")
	require.NoError(t, err)
	id, err := ca.Issue("n1", hosts)
	require.NoError(t, err)
	return ca, id
}

func TestParsedAuthorityIssuesForTheSameCluster(t *testing.T) {
	ca, first := issue(t)
	parsed, err := ParseAuthority(ca.MarshalPEM())
	require.NoError(t, err)
	second, err := parsed.Issue("n2", nil)
	require.NoError(t, err)
	subject, err := Verify([]*x509.Certificate{second.Certificate().Leaf, first.ca})
	require.NoError(t, err)
	require.Equal(t, Subject{Cluster: "east", Node: "n2", Authority: ca.Fingerprint()}, subject)
	require.NotContains(t, string(ca.CertPEM()), "PRIVATE")

	for _, data := range [][]byte{nil, ca.CertPEM(), first.current.Load().pem} {
		_, err := ParseAuthority(data)
		require.ErrorContains(t, err, "read the cluster's authority")
	}
}

func TestCertificateServesBothEndsDespiteWrongClocks(t *testing.T) {
	hosts := []string{"n1.localhost", "10.1.2.3", "::1"}
	_, id := issue(t, hosts...)
	for _, host := range hosts {
		for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			for _, days := range []int{-30, 0, 29} {
				_, err := id.Certificate().Leaf.Verify(x509.VerifyOptions{
					Roots: id.Roots(), DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: time.Now().AddDate(0, 0, days),
				})
				require.NoError(t, err)
			}
		}
	}
	require.Error(t, id.Certificate().Leaf.VerifyHostname("n2.localhost"))
}

func TestBadNamesAreRefused(t *testing.T) {
	_, err := NewAuthority("a b")
	require.ErrorContains(t, err, `"a b"`)
	ca, _ := issue(t)
	_, err = ca.Issue("", nil)
	require.ErrorContains(t, err, "node")
	for _, host := range []string{"", "n1:6651", "a b"} {
		_, err = ca.Issue("n1", []string{host})
		require.ErrorContains(t, err, "not a host name")
	}
}

func TestVerifyRefusesMismatchedChains(t *testing.T) {
	_, a := issue(t)
	_, b := issue(t)
	require.NotEqual(t, a.Fingerprint(), b.Fingerprint())
	for _, chain := range [][]*x509.Certificate{nil, {a.Certificate().Leaf}, {a.Certificate().Leaf, b.ca}, {a.ca, a.ca}, {a.Certificate().Leaf, a.Certificate().Leaf}} {
		_, err := Verify(chain)
		require.Error(t, err)
	}
}

func TestSaveAndLoad(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "pki")
	_, err := Load(dir)
	require.ErrorIs(t, err, fs.ErrNotExist)

	ca, old := issue(t)
	require.NoError(t, old.Save(dir))
	id, err := ca.Issue("n1", []string{"moved.localhost"})
	require.NoError(t, err)
	require.NoError(t, id.Save(dir))
	loaded, err := Load(dir)
	require.NoError(t, err)
	require.Equal(t, id.subject, loaded.subject)
	require.NoError(t, loaded.Certificate().Leaf.VerifyHostname("moved.localhost"))

	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 2)
	path := filepath.Join(dir, IdentityFile)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode().Perm())
	_, err = tls.LoadX509KeyPair(path, path)
	require.NoError(t, err)

	edited := append([]byte("\uFEFF"), bytes.ReplaceAll(id.current.Load().pem, []byte("\n"), []byte("\r\n"))...)
	require.NoError(t, os.WriteFile(path, edited, 0o600))
	_, err = Load(dir)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, id.current.Load().pem[:300], 0o600))
	_, err = Load(dir)
	require.ErrorContains(t, err, path)
}

func TestRenewalReachesConfigsThatExist(t *testing.T) {
	ca, _ := issue(t)
	terms := Terms{Node: "n1", Generation: 7, Lifetime: time.Hour}
	id, err := ca.IssueOn(terms)
	require.NoError(t, err)
	require.EqualValues(t, 7, id.Generation())
	config, before := id.Present(new(tls.Config)), id.Certificate().Leaf
	terms.Lifetime *= 2
	require.NoError(t, id.Renew(ca, terms))
	shown, err := config.GetCertificate(nil)
	require.NoError(t, err)
	require.True(t, shown.Leaf.NotAfter.After(before.NotAfter))
	require.NotEqual(t, before.PublicKey, shown.Leaf.PublicKey)
	terms.Generation++
	require.Error(t, id.Renew(ca, terms))
}
