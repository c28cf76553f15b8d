package cli

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
)

const (
	defaultURL = "http://127.0.0.1:8080"

	urlVariable     = envPrefix + "URL"
	tokenVariable   = envPrefix + "TOKEN"
	basicVariable   = envPrefix + "BASIC"
	caVariable      = envPrefix + "TLS_CA"
	contextVariable = envPrefix + "CONTEXT"

	// filePrefix marks a token or password as the name of the file that holds it.
	filePrefix = "file:"
)

// clientVariables mean nothing to a command that runs a node.
var clientVariables = []string{urlVariable, tokenVariable, basicVariable, caVariable, contextVariable}

// target is a node to talk to, and the credentials for it. A context saves one.
type target struct {
	URL   string `json:"url"`
	Token string `json:"token,omitempty"`
	Basic string `json:"basic,omitempty"`
	CA    string `json:"tls_ca,omitempty"`
	Cert  string `json:"tls_cert,omitempty"`
	Key   string `json:"tls_key,omitempty"`
}

// addFlags leaves the variables out of the defaults, which --help would show.
func (t *target) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&t.URL, "url", "", "a node's admin `URL`; also "+urlVariable+" (default "+defaultURL+")")
	flags.StringVar(&t.Token, "token", "", "log in with this `token`, or the one in file:PATH; also "+tokenVariable)
	flags.StringVar(&t.Basic, "basic", "", "log in with this `user:password`, or the one in file:PATH; also "+basicVariable)
	flags.StringVar(&t.CA, "tls-ca", "", "PEM `file` with the authorities to trust (default: the system's); also "+caVariable)
	flags.StringVar(&t.Cert, "tls-cert", "", "PEM `file` with a client certificate")
	flags.StringVar(&t.Key, "tls-key", "", "PEM `file` with the key of --tls-cert")
}

func targetFromVariables() target {
	return target{
		URL: cmp.Or(os.Getenv(urlVariable), defaultURL), Token: os.Getenv(tokenVariable), Basic: os.Getenv(basicVariable), CA: os.Getenv(caVariable),
	}
}

// over fills in from base what t leaves out. A way to log in replaces all of base's.
func (t target) over(base target) target {
	t.URL, t.CA = cmp.Or(t.URL, base.URL), cmp.Or(t.CA, base.CA)
	if t.Token+t.Basic+t.Cert == "" {
		t.Token, t.Basic = base.Token, base.Basic
	}
	if t.Cert+t.Key == "" {
		t.Cert, t.Key = base.Cert, base.Key
	}
	return t
}

// client checks the target and reads its files.
func (t target) client() (*client.Client, error) {
	u, err := url.Parse(t.URL)
	switch {
	case err == nil && u.User != nil:
		return nil, usagef("--url holds a user; give it with --basic")
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" || u.Fragment != "":
		return nil, usagef("--url %q is not an admin URL, such as %s", t.URL, defaultURL)
	case t.Token != "" && t.Basic != "":
		return nil, usagef("--token and --basic are two ways to log in; give only one")
	case (t.Cert == "") != (t.Key == ""):
		return nil, usagef("--tls-cert and --tls-key go together")
	}
	var c client.Credentials
	if c.TLS, err = auth.ClientTLS(t.CA, t.Cert, t.Key); err != nil {
		return nil, usageError{err}
	}
	switch {
	case t.Token != "":
		c.Method, c.Secret = auth.Token, secret("--token", t.Token)
	case t.Basic != "":
		c.Method, c.Secret = auth.Basic, secret("--basic", t.Basic)
	default:
		return client.NewWith(t.URL, c), nil
	}
	if text, err := c.Secret(); err != nil {
		return nil, err
	} else if c.Method == auth.Basic && !strings.Contains(text, ":") {
		return nil, usagef("--basic must have the form user:password")
	}
	return client.NewWith(t.URL, c), nil
}

// secret returns the way to a flag's value. A file is read each time, so a
// command that runs for long picks up a renewed token.
func secret(flag, value string) func() (string, error) {
	return func() (text string, err error) {
		text = strings.TrimSpace(value)
		if path, ok := strings.CutPrefix(value, filePrefix); ok {
			text, err = auth.ReadText(strings.TrimPrefix(path, "//"))
		}
		switch {
		case err != nil:
			return "", usageError{fmt.Errorf("%s: %w", flag, err)}
		case text == "" || strings.ContainsAny(text, "\r\n"):
			return "", usagef("%s must be one line of text", flag)
		}
		return text, nil
	}
}
