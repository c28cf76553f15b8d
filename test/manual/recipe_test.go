//go:build operate && linux

package manual

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	east    = "10.0.1.1"
	central = "10.0.2.1"
	west    = "10.0.3.1"

	// testCommand is in the README, and is the one command that is not run: CI runs it.
	testCommand = "go test ./..."
)

var (
	onMachine    = regexp.MustCompile(`^#.*\b(10\.0\.\d+\.\d+)`)
	printsSecret = regexp.MustCompile(`# prints a secret (\w+)$`)
	prints       = regexp.MustCompile(`# prints (.*)$`)
)

// recipe is what came of following part of a page.
type recipe struct {
	*network
	// commands counts those that were run, and results those whose output was as the page says.
	commands, results int
	secrets           []string
}

// follow runs the sh blocks of some sections of a page, or else of all.
func follow(t *testing.T, path string, sections ...string) *recipe {
	r := &recipe{network: newNetwork(t)}
	r.goOn(path, sections...)
	require.Positive(t, r.results, "the recipe shows no result")
	return r
}

func (r *recipe) goOn(path string, sections ...string) {
	page, err := Read(filepath.Join(root, path))
	require.NoError(r.t, err)
	require.Subset(r.t, page.Anchors, sections)
	m := r.machine(east)
	for _, code := range page.Code {
		if code.Language != "sh" || len(sections) > 0 && !slices.Contains(sections, code.Section) {
			continue
		}
		for _, line := range code.Lines {
			if at := onMachine.FindStringSubmatch(line); at != nil {
				m = r.machine(at[1])
			} else if line != "" && !strings.HasPrefix(line, "#") {
				r.run(m, line)
			}
		}
	}
}

func (r *recipe) run(m *machine, line string) {
	r.commands += max(1, len(Invocations(line))) + strings.Count(line, ";") + strings.Count(line, "&&")
	command, _, _ := strings.Cut(line, " #")
	command = strings.NewReplacer(r.secrets...).Replace(strings.TrimSpace(command))
	switch {
	case command == installCommand || command == testCommand:
	case slices.ContainsFunc(Invocations(command), isServer):
		m.serve(command)
	case strings.HasPrefix(command, "export ") || strings.HasPrefix(command, "source "):
		m.must(command)
		m.profile += command + "\n"
	default:
		output := m.must(command)
		r.t.Logf("%s$ %s\n%s", m.address, line, output)
		if secret := printsSecret.FindStringSubmatch(line); secret != nil {
			r.secrets = append(r.secrets, secret[1], output)
		} else if want := prints.FindStringSubmatch(line); want != nil {
			require.Equal(r.t, want[1], output, line)
			r.results++
		}
	}
}

func isServer(args []string) bool {
	return len(args) > 0 && slices.Contains([]string{"standalone", "node", "demo"}, args[0]) && (len(args) == 1 || strings.HasPrefix(args[1], "-"))
}

// requireSecured checks from a machine outside the cluster that a node takes no
// client without TLS, without trust in its authority, or without a token.
func (r *recipe) requireSecured(address string) {
	stranger := r.machine("10.0.9.9")
	secure := "longhaul consume greetings --count 1 --url https://" + address + ":8443"
	trust := ` --tls-ca "` + r.machine(address).dir + `/data/secure/authority.pem"`
	for command, refusal := range map[string]string{
		": </dev/tcp/" + address + "/6650": "Connection refused",
		": </dev/tcp/" + address + "/8080": "Connection refused",
		secure:                             "unknown authority",
		secure + trust:                     "not authenticated",
	} {
		_, err := stranger.try(command)
		require.ErrorContains(r.t, err, refusal)
	}
}

func TestTheReadme(t *testing.T) {
	t.Parallel()
	follow(t, "README.md")
}

func TestTheQuickStart(t *testing.T) {
	t.Parallel()
	follow(t, "docs/quick-start.md")
}

func TestASecuredClusterOfThreeRegions(t *testing.T) {
	t.Parallel()
	r := follow(t, "docs/cluster.md", "three-regions")
	require.Less(t, r.commands, 10)
	require.Len(t, r.machines, 3)
	r.machine(west).await(`[ "$(longhaul node list | grep -c voter)" = 3 ] && longhaul status`)
	r.machine(west).await("longhaul topic where greetings | grep 'central,east,west'")
	for _, address := range []string{east, central, west} {
		r.requireSecured(address)
	}

	// An application in the west, with a token and an authority that it got from the east.
	r.goOn("docs/security.md", "applications")
	files := r.machine(east).dir
	as := ` --url https://` + west + `:8443 --tls-ca "` + files + `/data/secure/authority.pem" --token "file:` + files + `/checkout.jwt"`
	application := r.machine("10.0.3.2")
	application.must("echo order | longhaul produce shop/orders/new" + as)
	require.Equal(t, "order", application.must("longhaul consume shop/orders/new --count 1"+as))
	_, err := application.try("longhaul consume greetings --count 1" + as)
	require.ErrorContains(t, err, `role "checkout"`)
}

func TestTwoSecuredClustersWithALink(t *testing.T) {
	t.Parallel()
	r := follow(t, "docs/links.md", "two-clusters")
	require.Less(t, r.commands, 10)
	require.Len(t, r.machines, 2)
	r.machine(west).await("longhaul link verify public/default && longhaul status")
	r.requireSecured(east)
	r.requireSecured(west)

	// A node without plain listeners still names itself.
	require.Contains(t, r.machine(west).must("longhaul topic stats greetings --json"), `"ownerBroker":"`+west+`:8443"`)

	// A link shares messages, not credentials.
	_, err := r.machine(west).try(`longhaul status --token "file:` + r.machine(east).dir + `/data/secure/admin.jwt"`)
	require.ErrorContains(t, err, "not signed with a key that is trusted here")
}

func TestTwoClustersOnOneMachine(t *testing.T) {
	t.Parallel()
	follow(t, "docs/links.md", "on-one-machine")
}

func TestOneSecuredNode(t *testing.T) {
	t.Parallel()
	follow(t, "docs/security.md", "with-one-flag")
}
