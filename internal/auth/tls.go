package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
)

// ServerTLS returns the configuration of a listener for clients. Each handshake
// uses what the files hold by then. With clientCA, a client may show a
// certificate, which that authority must have issued.
func ServerTLS(cert, key, clientCA string, logger *slog.Logger) (*tls.Config, error) {
	pair, err := follow(logger, parsePair, cert, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.get(), nil }}
	if clientCA == "" {
		return config, nil
	}
	authorities, err := follow(logger, parseAuthorities, clientCA)
	if err != nil {
		return nil, fmt.Errorf("--tls-client-ca: %w", err)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := config.Clone()
		// A resumed session would outlive the removal of its authority.
		current.ClientAuth, current.ClientCAs, current.SessionTicketsDisabled = tls.VerifyClientCertIfGiven, authorities.get(), true
		return current, nil
	}}, nil
}

// ClientTLS returns the configuration of a client. Without ca it trusts the
// system's authorities, and without cert it shows no certificate.
func ClientTLS(ca, cert, key string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		authorities, err := follow(nil, parseAuthorities, ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = authorities.value
	}
	if cert != "" {
		pair, err := follow(nil, parsePair, cert, key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{*pair.value}
	}
	return config, nil
}

func parsePair(contents ...[]byte) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(decoded(contents[0]), decoded(contents[1]))
	return &pair, err
}

func parseAuthorities(contents ...[]byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(decoded(contents[0])) {
		return nil, errors.New("it holds no certificate in PEM")
	}
	return pool, nil
}
