// Package pki makes and checks the certificates that nodes show each other.
//
// Each cluster has one Authority, kept in its metadata, so any node can issue
// an Identity, its own included. A certificate names its cluster as the
// organisation and its node as the common name. Anyone can make an authority
// with any cluster name: only the Fingerprint says which cluster it is.
//
// Keys are ECDSA P-256 and everything is stored as PEM. A node's certificate is
// short-lived, and the node renews it alone, so expiry never locks one out. It is
// valid from well before it was made, for peers with wrong clocks. Its
// organisational unit is the cluster's generation, if that is not 0: each restore
// of the metadata starts a higher one.
//
// Values are safe for concurrent use.
package pki

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	backdate = 365 * 24 * time.Hour
	lifetime = 100 * 365 * 24 * time.Hour
	// NodeLifetime is how long a node's certificate lasts unless told otherwise.
	NodeLifetime = 30 * 24 * time.Hour
)

var hostName = regexp.MustCompile(`^[-\w]+(\.[-\w]+)*$`)

// Fingerprint identifies an authority: the SHA-256 of its public key, in hex.
type Fingerprint string

func fingerprint(ca *x509.Certificate) Fingerprint {
	sum := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return Fingerprint(hex.EncodeToString(sum[:]))
}

// Authority is a cluster's own certificate authority.
type Authority struct {
	pair tls.Certificate
	pem  []byte
}

// NewAuthority makes the authority of a new cluster.
func NewAuthority(cluster string) (*Authority, error) {
	if err := names.Check("cluster", cluster); err != nil {
		return nil, err
	}
	now := time.Now()
	data, err := create(&x509.Certificate{
		Subject:               pkix.Name{Organization: []string{cluster}, CommonName: "Longhaul cluster authority"},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("create the authority of cluster %s: %w", cluster, err)
	}
	return ParseAuthority(data)
}

// ParseAuthority is the inverse of MarshalPEM.
func ParseAuthority(data []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's authority: %w", err)
	}
	if !pair.Leaf.IsCA || len(pair.Leaf.Subject.Organization) != 1 {
		return nil, errors.New("read the cluster's authority: the certificate is not that of a Longhaul authority")
	}
	return &Authority{pair: pair, pem: slices.Clone(data)}, nil
}

// MarshalPEM returns the certificate and the private key. Whoever has them can
// pass for any node of the cluster.
func (a *Authority) MarshalPEM() []byte { return slices.Clone(a.pem) }

// CertPEM returns the certificate alone, which is public.
func (a *Authority) CertPEM() []byte { return certPEM(a.pair.Leaf.Raw) }

// Cluster is the name of the authority's cluster.
func (a *Authority) Cluster() string { return a.pair.Leaf.Subject.Organization[0] }

// Fingerprint is what tokens and invitations pin.
func (a *Authority) Fingerprint() Fingerprint { return fingerprint(a.pair.Leaf) }

// Terms say what a node's certificate holds.
type Terms struct {
	Node string
	// Hosts are the names and IP addresses, without ports, at which others reach it.
	Hosts      []string
	Generation uint64
	// Lifetime is NodeLifetime if it is 0.
	Lifetime time.Duration
}

// Issue is IssueOn with the default terms.
func (a *Authority) Issue(node string, hosts []string) (*Identity, error) {
	return a.IssueOn(Terms{Node: node, Hosts: hosts})
}

// IssueOn makes a key and a certificate for a node, good for both ends of a connection.
func (a *Authority) IssueOn(terms Terms) (*Identity, error) {
	node, hosts := terms.Node, terms.Hosts
	if err := names.Check("node", node); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{a.Cluster()}, CommonName: node},
		NotBefore:   a.pair.Leaf.NotBefore,
		NotAfter:    time.Now().Add(cmp.Or(terms.Lifetime, NodeLifetime)),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if terms.Generation != 0 {
		template.Subject.OrganizationalUnit = []string{strconv.FormatUint(terms.Generation, 10)}
	}
	for _, host := range hosts {
		if ip, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
		} else if hostName.MatchString(host) {
			template.DNSNames = append(template.DNSNames, host)
		} else {
			return nil, fmt.Errorf("issue a certificate for node %s: %.80q is not a host name or an IP address without a port", node, host)
		}
	}
	data, err := create(template, a)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for node %s: %w", node, err)
	}
	return parseIdentity(append(data, a.CertPEM()...))
}

// create returns a new key and its certificate as PEM. Without an issuer the
// key signs its own certificate.
func create(template *x509.Certificate, issuer *Authority) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	parent, signer := template, any(key)
	if issuer != nil {
		parent, signer = issuer.pair.Leaf, issuer.pair.PrivateKey
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), certPEM(cert)...), nil
}

func certPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
