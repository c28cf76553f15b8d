//go:build clients

package clients

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds each wait. Only a hang should ever reach it.
const patience = 2 * time.Minute

// program is the command line that starts one language's program.
type program []string

func eachLanguage(t *testing.T, test func(*testing.T, program)) {
	t.Run("go", func(t *testing.T) { test(t, goProgram(t)) })
	t.Run("java", func(t *testing.T) { test(t, javaProgram(t)) })
	t.Run("python", func(t *testing.T) { test(t, pythonProgram(t)) })
}

func goProgram(t *testing.T) program {
	binary := filepath.Join(t.TempDir(), "goclient")
	tool(t, "go", "build", "-buildvcs=false", "-tags", "clients", "-o", binary, "./goclient")
	return program{binary}
}

// java starts a JVM that is quick to start and light on the CPU.
var java = program{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}

func javaProgram(t *testing.T) program {
	return slices.Concat(java, program{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", javaLibraries(t), "testdata/java/Client.java"})
}

// javaLibraries is a class path with the Java client.
func javaLibraries(t *testing.T) string {
	const pom = "testdata/java/pom.xml"
	jars := installed(t, "java", pom, func(dir string) {
		tool(t, "mvn", "--batch-mode", "--quiet", "--file", pom,
			"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies", "-DoutputDirectory="+dir)
	})
	return filepath.Join(jars, "*")
}

func pythonProgram(t *testing.T) program { return program{python(t), "testdata/python/client.py"} }

// python is an interpreter with the Python client.
func python(t *testing.T) string {
	const requirements = "testdata/python/requirements.txt"
	venv := installed(t, "python", requirements, func(dir string) {
		tool(t, "python3", "-m", "venv", dir)
		tool(t, filepath.Join(dir, "bin", "pip"), "install", "--quiet", "--requirement", requirements)
	})
	return filepath.Join(venv, "bin", "python")
}

// installed gives a cache directory that install has filled, once for each content of the manifest.
func installed(t *testing.T, language, manifest string, install func(dir string)) string {
	pins, err := os.ReadFile(manifest)
	require.NoError(t, err)
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	digest := sha256.Sum256(pins)
	dir := filepath.Join(cache, "longhaul", "test-clients", fmt.Sprintf("%s-%x", language, digest[:6]))
	require.NoError(t, os.MkdirAll(filepath.Dir(dir), 0o700))
	lock, err := os.Create(dir + ".lock")
	require.NoError(t, err)
	defer lock.Close()
	require.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	complete := filepath.Join(dir, "complete")
	if _, err := os.Stat(complete); err != nil {
		require.NoError(t, os.RemoveAll(dir))
		install(dir)
		require.NoError(t, os.WriteFile(complete, nil, 0o600))
	}
	return dir
}

func tool(t *testing.T, name string, args ...string) {
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, "%s %v:\n%s", name, args, output)
}

// running is a started program. The end of the test kills it.
type running struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *os.File
	lines  *bufio.Reader
}

func (p program) start(t *testing.T, args ...string) *running {
	cmd := exec.CommandContext(t.Context(), p[0], slices.Concat(p[1:], args)...)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, write, err := os.Pipe()
	require.NoError(t, err)
	defer write.Close()
	cmd.Stdout, cmd.Stderr = write, t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // It fails if the test has waited already.
		_ = stdout.Close()
	})
	return &running{t, cmd, stdin, stdout, bufio.NewReader(stdout)}
}

// write returns at once. If the write fails, the lines are missed by whoever reads next.
func (r *running) write(lines []string) {
	go func() { _, _ = io.WriteString(r.stdin, strings.Join(lines, "\n")+"\n") }()
}

func (r *running) read(count int) []string {
	r.t.Helper()
	require.NoError(r.t, r.stdout.SetReadDeadline(time.Now().Add(patience)))
	lines := make([]string, count)
	for i := range lines {
		line, err := r.lines.ReadString('\n')
		require.NoError(r.t, err, "after %d of %d lines from %v", i, count, r.cmd.Args)
		lines[i] = strings.TrimSuffix(line, "\n")
	}
	return lines
}

func (r *running) awaitAcks(count int) {
	r.t.Helper()
	require.Equal(r.t, []string{"acked"}, slices.Compact(r.read(count)))
}

// finish requires the program to end well, with nothing more to say.
func (r *running) finish() {
	r.t.Helper()
	require.NoError(r.t, r.stdin.Close())
	require.NoError(r.t, r.stdout.SetReadDeadline(time.Now().Add(patience)))
	rest, err := io.ReadAll(r.lines)
	require.NoError(r.t, err)
	require.Empty(r.t, string(rest))
	require.NoError(r.t, r.cmd.Wait())
}
