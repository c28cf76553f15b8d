package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// The files that Save writes.
const (
	// IdentityFile holds the node's key, its certificate and the authority's.
	// They share a file so that they are replaced together. It serves etcd as
	// both certificate file and key file.
	IdentityFile = "identity.pem"
	// AuthorityFile holds the authority's certificate: etcd's trusted CA file.
	AuthorityFile = "authority.pem"
)

// Subject is who a certificate chain says its holder is.
type Subject struct {
	Cluster, Node string
	Authority     Fingerprint
	Generation    uint64
}

// Verify checks that a chain is a node's certificate followed by that of the
// authority that signed it. Whether to trust that authority is for the caller
// to decide.
func Verify(chain []*x509.Certificate) (Subject, error) {
	if len(chain) != 2 || chain[0].IsCA || len(chain[1].Subject.Organization) != 1 {
		return Subject{}, errors.New("the certificate is not that of a Longhaul node")
	}
	leaf, ca := chain[0], chain[1]
	// The signature is checked by itself too, because Certificate.Verify passes
	// a certificate that is its own root without looking at it.
	if err := leaf.CheckSignatureFrom(ca); err != nil {
		return Subject{}, fmt.Errorf("the certificate is not signed by the authority that comes with it: %w", err)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: poolOf(ca)}); err != nil {
		return Subject{}, err
	}
	subject := Subject{Node: leaf.Subject.CommonName, Authority: fingerprint(ca)}
	// The cluster name is read from the leaf, which the pinned key signed.
	// Nothing vouches for the rest of the authority's certificate.
	if len(leaf.Subject.Organization) == 1 {
		subject.Cluster = leaf.Subject.Organization[0]
	}
	if units := leaf.Subject.OrganizationalUnit; len(units) > 0 {
		var err error
		if subject.Generation, err = strconv.ParseUint(units[0], 10, 64); err != nil {
			return Subject{}, fmt.Errorf("the certificate's generation: %w", err)
		}
	}
	return subject, errors.Join(names.Check("cluster", subject.Cluster), names.Check("node", subject.Node))
}

func poolOf(ca *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca)
	return pool
}

// Identity is one node's key and certificate, with its authority's certificate.
type Identity struct {
	subject Subject
	ca      *x509.Certificate
	current atomic.Pointer[keyPair]
}

// keyPair is what a renewal replaces.
type keyPair struct {
	tls.Certificate
	pem []byte
}

func parseIdentity(data []byte) (*Identity, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, err
	}
	chain := make([]*x509.Certificate, len(pair.Certificate))
	for i, der := range pair.Certificate {
		if chain[i], err = x509.ParseCertificate(der); err != nil {
			return nil, err
		}
	}
	subject, err := Verify(chain)
	if err != nil {
		return nil, err
	}
	id := &Identity{subject: subject, ca: chain[1]}
	id.current.Store(&keyPair{pair, data})
	return id, nil
}

// Renew gives the identity a new key and certificate, on the terms that it was issued
// on. Connections that are open are not affected.
func (id *Identity) Renew(a *Authority, terms Terms) error {
	fresh, err := a.IssueOn(terms)
	if err != nil {
		return err
	} else if fresh.subject != id.subject {
		return fmt.Errorf("the certificate of node %s cannot be renewed as another's", id.subject.Node)
	}
	id.current.Store(fresh.current.Load())
	return nil
}

// Load reads what Save wrote. The error wraps fs.ErrNotExist if nothing was.
func Load(dir string) (*Identity, error) {
	path := filepath.Join(dir, IdentityFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("load the node's identity: %w", err)
	}
	id, err := parseIdentity(bytes.TrimPrefix(data, []byte("\uFEFF")))
	if err != nil {
		return nil, fmt.Errorf("load the node's identity from %s: %w", path, err)
	}
	return id, nil
}

// Save writes the identity to dir, durably and for the owner's eyes only. After
// a crash Load finds the old identity or the new one.
func (id *Identity) Save(dir string) error {
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = replaceFile(filepath.Join(dir, AuthorityFile), certPEM(id.ca.Raw))
	}
	if err == nil {
		err = replaceFile(filepath.Join(dir, IdentityFile), id.current.Load().pem)
	}
	if err == nil {
		err = syncDir(filepath.Dir(filepath.Clean(dir)))
	}
	if err != nil {
		return fmt.Errorf("save the node's identity: %w", err)
	}
	return nil
}

func replaceFile(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*") // mode 0600
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Cluster is the name of the node's cluster.
func (id *Identity) Cluster() string { return id.subject.Cluster }

// Node is the name of the node.
func (id *Identity) Node() string { return id.subject.Node }

// Fingerprint is that of the authority that issued the identity.
func (id *Identity) Fingerprint() Fingerprint { return id.subject.Authority }

// Generation is that of the cluster when the node started.
func (id *Identity) Generation() uint64 { return id.subject.Generation }

// Certificate is what the node presents in a TLS handshake at present.
func (id *Identity) Certificate() tls.Certificate { return id.current.Load().Certificate }

// Present makes either end of a connection show the latest certificate, and returns config.
func (id *Identity) Present(config *tls.Config) *tls.Config {
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &id.current.Load().Certificate, nil }
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &id.current.Load().Certificate, nil
	}
	return config
}

// Roots holds the cluster's authority and nothing else.
func (id *Identity) Roots() *x509.CertPool { return poolOf(id.ca) }
