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

// addTargetFlags leaves the variables out of the defaults, which --help would show.
func addTargetFlags(flags *pflag.FlagSet) {
	flags.String("url", "", "a node's admin `URL`; also "+urlVariable+" (default "+defaultURL+")")
	flags.String("token", "", "log in with this `token`, or the one in file:PATH; also "+tokenVariable)
	flags.String("basic", "", "log in with this `user:password`, or the one in file:PATH; also "+basicVariable)
	flags.String("tls-ca", "", "PEM `file` with the authorities to trust (default: the system's); also "+caVariable)
	flags.String("tls-cert", "", "PEM `file` with a client certificate")
	flags.String("tls-key", "", "PEM `file` with the key of --tls-cert")
}

// variable leaves out the space around a value, such as the CR of a file saved on Windows.
func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func targetFromVariables() target {
	return target{URL: variable(urlVariable), Token: variable(tokenVariable), Basic: variable(basicVariable), CA: variable(caVariable)}
}

func targetFromFlags(flags *pflag.FlagSet) target {
	text := func(name string) string { return flags.Lookup(name).Value.String() }
	return target{URL: text("url"), Token: text("token"), Basic: text("basic"), CA: text("tls-ca"), Cert: text("tls-cert"), Key: text("tls-key")}
}

// chooseTarget returns the target of a remote command, and the name of the context
// that it comes from, if any. Flags win over a named context, which takes the place
// of the variables. The current context applies only if nothing names a node, so
// that its credentials never go to another by accident.
func chooseTarget(flags *pflag.FlagSet) (t target, context string, err error) {
	// An empty variable in a script must not lead to another node, or another role.
	for _, name := range []string{"url", "token", "basic", "context"} {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
			return t, "", usagef("--%s is empty", name)
		}
	}
	given, base := targetFromFlags(flags), targetFromVariables()
	switch context = cmp.Or(flags.Lookup("context").Value.String(), variable(contextVariable)); {
	case context != "" && base.URL != "" && given.URL == "" && !flags.Changed("context"):
		err = usagef("%s and %s both name a node; unset one, or choose with --context or --url", contextVariable, urlVariable)
	case context != "":
		base, err = loadContext(context)
	case given.URL+base.URL == "" && !flags.Changed("service-url"):
		if context, err = currentContext(); context != "" {
			var saved target
			saved, err = loadContext(context)
			base = base.over(saved)
		}
	}
	t = given.over(base).over(target{URL: defaultURL})
	if err == nil && given.CA+given.Cert != "" && !strings.HasPrefix(t.URL, "https:") && !flags.Changed("service-url") {
		err = usagef("--tls-ca and --tls-cert need an https:// --url, not %s", t.URL)
	}
	return t, context, err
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
