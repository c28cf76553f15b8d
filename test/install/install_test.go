//go:build operate && linux

// Package install tests the ways to get and deploy Longhaul: a release archive, go
// install, the systemd unit, the compose file and the Helm chart.
//
// It needs git, tar, helm, docker-compose, systemd-analyze, ip and util-linux, and
// user namespaces. It is quick only if GOFLAGS has had -trimpath for earlier builds.
package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	top      = "../.."
	patience = 2 * time.Minute
	platform = runtime.GOOS + "/" + runtime.GOARCH
)

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "longhaul-install-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

func try(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func must(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := try(cmd)
	require.NoError(t, err)
	return out
}

func in(dir, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	return cmd
}

var unpack = sync.OnceValues(func() (string, error) {
	archive, err := try(in(top, "go", "run", "./deploy/release", "-version", "v1.2.3", "-out", scratch, platform))
	if err == nil {
		_, err = try(in(scratch, "sh", "-c", `sha256sum --check SHA256SUMS && tar -xzf "$0"`, archive))
	}
	return strings.TrimSuffix(archive, ".tar.gz"), err
})

// released is the path of a file from the release archive.
func released(t *testing.T, name string) string {
	folder, err := unpack()
	require.NoError(t, err)
	return filepath.Join(folder, name)
}

func TestFromAnArchive(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"LICENSE": "Apache License", "THIRD-PARTY-LICENSES": "go.etcd.io/etcd", "README.md": "# Longhaul",
		"completions/longhaul.bash": "complete ", "completions/_longhaul": "#compdef longhaul", "completions/longhaul.fish": "complete -c longhaul",
	} {
		content, err := os.ReadFile(released(t, name))
		require.NoError(t, err)
		require.Contains(t, string(content), text, name)
	}
	require.Regexp(t, `^1\.2\.3(\+dirty)?$`, runDemo(t, released(t, "longhaul")))
}

func TestFromAGitURL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, in(dir, "git", "clone", "--quiet", "--depth=1", "file://"+must(t, in(top, "git", "rev-parse", "--show-toplevel")), "clone"))
	install := in(filepath.Join(dir, "clone"), "go", "install", "-buildvcs=true", "./cmd/longhaul")
	install.Env = append(install.Environ(), "GOBIN="+dir)
	must(t, install)
	require.NoError(t, os.RemoveAll(install.Dir))
	require.Regexp(t, `^\d+\.\d+\.\d+`, runDemo(t, filepath.Join(dir, "longhaul")))
}

// runDemo uses a binary as someone would who has nothing else, and returns its version.
func runDemo(t *testing.T, binary string) string {
	home := t.TempDir()
	longhaul := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Dir, cmd.Env = home, []string{"HOME=" + home}
		return cmd
	}
	var build struct{ Version, Commit, Go, Platform string }
	require.NoError(t, json.Unmarshal([]byte(must(t, longhaul("version", "--json"))), &build))
	require.Equal(t, []string{must(t, in(top, "git", "rev-parse", "HEAD")), runtime.Version(), platform}, []string{build.Commit, build.Go, build.Platform})

	demo := longhaul("demo", "--json", "--no-traffic")
	demo.Stderr, demo.SysProcAttr = t.Output(), &syscall.SysProcAttr{Setpgid: true}
	out, err := demo.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, demo.Start())
	var ready struct {
		Console string `json:"console_url"`
		Regions map[string]struct {
			URL string `json:"admin_url"`
		}
	}
	require.NoError(t, json.NewDecoder(out).Decode(&ready))
	east, west := "--url="+ready.Regions["east"].URL, "--url="+ready.Regions["west"].URL

	produce := longhaul("produce", "greetings", east)
	produce.Stdin = strings.NewReader("hello\n")
	must(t, produce)
	require.Equal(t, "hello", must(t, longhaul("consume", "greetings", "--count=1", west)))
	require.Equal(t, 3, strings.Count(must(t, longhaul("node", "list", "--json", west)), fmt.Sprintf(`"version":%q`, build.Version)))

	page, err := http.Get(ready.Console)
	require.NoError(t, err)
	defer page.Body.Close()
	html, err := io.ReadAll(page.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, page.StatusCode)
	require.Contains(t, string(html), "<title>")

	require.GreaterOrEqual(t, len(processesIn(t, home)), 4)
	require.NoError(t, syscall.Kill(-demo.Process.Pid, syscall.SIGINT)) // As a terminal does.
	require.NoError(t, demo.Wait())
	require.Empty(t, processesIn(t, home))
	return build.Version
}

// processesIn lists the processes that work in a directory, or name a path under it.
func processesIn(t *testing.T, dir string) (found []string) {
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NoError(t, err)
	for _, path := range paths {
		line, _ := os.ReadFile(path)                                    // It may have ended.
		cwd, _ := os.Readlink(filepath.Join(filepath.Dir(path), "cwd")) // Or be another user's.
		if cwd == dir || bytes.Contains(line, []byte(dir+"/")) {
			found = append(found, path)
		}
	}
	return found
}
