package node

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

const (
	// minCertLifetime allows for certificates' counting in whole seconds.
	minCertLifetime = 5 * time.Second
	// expiryNotice is how long before its end a certificate is reported, unless that is
	// over a fifth of its life: tools commonly renew when a third is left.
	expiryNotice = 14 * 24 * time.Hour
)

// renewCertificate replaces the node's certificate whenever a third of its life has
// passed. It goes by the wall clock, as peers do: timers stop while a machine sleeps.
func (n *Node) renewCertificate(ctx context.Context, terms pki.Terms) {
	ticker := time.NewTicker(min(terms.Lifetime/10, time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		failing := n.unrenewed.Load()
		if failing == nil && time.Until(n.certificate.Certificate().Leaf.NotAfter) > terms.Lifetime/3*2 {
			continue
		}
		err := n.certificate.Renew(n.authority, terms)
		if err == nil {
			err = n.certificate.Save(n.dir.join("tls")) // etcd reads it at each handshake.
		}
		if err == nil {
			n.unrenewed.Store(nil)
		} else if failing == nil {
			n.unrenewed.Store(&health.Condition{
				Code: health.CertificateNotRenewed, Severity: health.Warning, Since: time.Now(),
				Problem: fmt.Sprintf("the node's own certificate cannot be renewed: %v", err),
				Advice:  "Make its data directory writable, or free some space there. Once the saved certificate expires, its member of etcd cannot connect.",
			})
		}
	}
}

// certificateConditions reports certificates that have expired, or soon will.
func (n *Node) certificateConditions() (conditions []health.Condition) {
	if c := n.unrenewed.Load(); c != nil {
		conditions = append(conditions, *c)
	}
	const reread = "Replace the file. It is read again without a restart."
	check := func(flag, advice string, certificates []*x509.Certificate, pick func([]*x509.Certificate, func(a, b *x509.Certificate) int) *x509.Certificate) {
		if len(certificates) > 0 {
			c := pick(certificates, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
			conditions = append(conditions, expiry(flag, advice, c, time.Now())...)
		}
	}
	// A chain ends with its first certificate to expire, and a list of authorities with its last.
	check("--tls-cert", reread, servedChain(n.clientTLS), slices.MinFunc)
	check("--tls-client-ca", reread, certificatesIn(n.config.Auth.TLSClientCA), slices.MaxFunc)
	check("--etcd-cert", reread, certificatesIn(n.config.EtcdCert), slices.MinFunc)
	check("--etcd-ca", "Replace the file, and restart the node.", certificatesIn(n.config.EtcdCA), slices.MaxFunc)
	return conditions
}

func expiry(flag, advice string, c *x509.Certificate, now time.Time) []health.Condition {
	condition := health.Condition{
		Code: health.CertificateExpiring, Severity: health.Warning, Since: c.NotAfter.Add(-min(expiryNotice, c.NotAfter.Sub(c.NotBefore)/5)), Advice: advice,
	}
	verb := "expires"
	if now.Before(condition.Since) {
		return nil
	} else if now.After(c.NotAfter) {
		condition.Code, condition.Severity, condition.Since, verb = health.CertificateExpired, health.Critical, c.NotAfter, "expired"
	}
	condition.Problem = fmt.Sprintf("the certificate %q of %s %s at %s", c.Subject.CommonName, flag, verb, c.NotAfter.UTC().Format(time.RFC3339))
	return []health.Condition{condition}
}

// servedChain is what clients are shown, which is not what the file holds while that
// does not match its key.
func servedChain(config *tls.Config) (chain []*x509.Certificate) {
	var err error
	if config != nil && config.GetConfigForClient != nil {
		config, err = config.GetConfigForClient(new(tls.ClientHelloInfo))
	}
	if config == nil || err != nil {
		return nil
	}
	pair, err := config.GetCertificate(new(tls.ClientHelloInfo))
	if err != nil {
		return nil
	}
	chain, _ = x509.ParseCertificates(slices.Concat(pair.Certificate...)) // Clients refuse one that is malformed.
	return chain
}

// certificatesIn reads a PEM file. Whoever uses the file reports what is wrong with it.
func certificatesIn(path string) (certificates []*x509.Certificate) {
	if path == "" {
		return nil
	}
	text, _ := auth.ReadText(path)
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, c)
		}
	}
	return certificates
}
