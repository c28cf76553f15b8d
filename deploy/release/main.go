// Release builds Longhaul's archives and their checksums. From the top of a checkout:
//
//	go run ./deploy/release [-version 1.2.3] [-out dist] [OS/ARCH ...]
//
// The same commit and the same version of Go give the same bytes on any machine.
package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	program = "./cmd/longhaul"
	stamped = "github.com/longhaul-mq/longhaul/internal/node"
	host    = runtime.GOOS + "/" + runtime.GOARCH
)

var (
	allTargets = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	semantic   = regexp.MustCompile(`^\d+\.\d+\.\d+([-+][-+.0-9A-Za-z]+)?$`)
)

func main() {
	version := flag.String("version", "", "the release's `version` (default: the commit's v* tag, or else its time and hash)")
	out := flag.String("out", "dist", "`directory` for the archives")
	flag.Parse()
	if err := run(*version, *out, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(version, out string, targets []string) error {
	if len(targets) == 0 {
		targets = allTargets
	}
	for _, target := range targets {
		if !slices.Contains(allTargets, target) {
			return fmt.Errorf("%q is not one of %s", target, strings.Join(allTargets, ", "))
		}
	}
	if _, err := os.Stat(program); err != nil {
		return fmt.Errorf("run this at the top of a checkout: %w", err)
	}
	r, err := describe(strings.TrimPrefix(version, "v"))
	if err != nil {
		return err
	}
	if r.scratch, err = os.MkdirTemp("", "longhaul-release-"); err != nil {
		return err
	}
	defer os.RemoveAll(r.scratch)
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	for _, target := range targets {
		files, err := r.contents(target)
		if err != nil {
			return err
		}
		name := "longhaul_" + r.version + "_" + strings.ReplaceAll(target, "/", "_")
		path := filepath.Join(out, name+".tar.gz")
		if err := writeArchive(path, name, files, r.time); err != nil {
			return err
		}
		fmt.Println(path)
	}
	return writeChecksums(out, r.version)
}

type release struct {
	version, commit string
	time            time.Time
	scratch         string
}

func describe(version string) (r release, err error) {
	head, err1 := output(nil, "git", "log", "-1", "--no-show-signature", "--format=%H %ct")
	tags, err2 := output(nil, "git", "tag", "--points-at", "HEAD", "--sort=-version:refname", "v[0-9]*")
	changes, err3 := output(nil, "git", "status", "--porcelain")
	commit, committed, _ := strings.Cut(strings.TrimSpace(string(head)), " ")
	seconds, err := strconv.ParseInt(committed, 10, 64)
	if err = cmp.Or(err1, err2, err3, err); err != nil {
		return r, err
	}
	r.commit, r.time = commit, time.Unix(seconds, 0).UTC()
	tag, _, _ := strings.Cut(string(tags), "\n")
	r.version = cmp.Or(version, strings.TrimPrefix(tag, "v"), "0.0.0-"+r.time.Format("20060102150405")+"-"+commit[:12])
	if !semantic.MatchString(r.version) {
		return r, fmt.Errorf("%q is not a version such as 1.2.3", r.version)
	}
	if len(changes) > 0 {
		r.version += "+dirty"
	}
	return r, nil
}

// goFor overrides those of the builder's settings that would change a binary.
func goFor(target string) []string {
	goos, goarch, _ := strings.Cut(target, "/")
	return []string{"GOOS=" + goos, "GOARCH=" + goarch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0", "GOWORK=off", "GOFLAGS=-trimpath -buildvcs=false"}
}

// build returns the path of a target's binary, and makes it the first time.
func (r release) build(target string) (string, error) {
	path := filepath.Join(r.scratch, target, "longhaul")
	_, err := os.Stat(path)
	if err != nil {
		stamps := fmt.Sprintf("-s -w -X %s.releaseVersion=%s -X %[1]s.releaseCommit=%[3]s", stamped, r.version, r.commit)
		_, err = output(goFor(target), "go", "build", "-ldflags", stamps, "-o", path, program)
	}
	return path, err
}

// contents returns a target's files by their names in the archive.
func (r release) contents(target string) (map[string][]byte, error) {
	binary, err := r.build(target)
	if err != nil {
		return nil, err
	}
	native, err := r.build(host)
	if err != nil {
		return nil, err
	}
	paths := map[string]string{executable: binary, "LICENSE": "LICENSE", "README.md": "README.md", "CHANGELOG.md": "CHANGELOG.md"}
	if strings.HasPrefix(target, "linux/") {
		for _, name := range []string{"systemd/longhaul.service", "systemd/longhaul.yaml"} {
			paths[name] = filepath.Join("deploy", name)
		}
	}
	files := map[string][]byte{}
	for name, path := range paths {
		if files[name], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	for shell, name := range map[string]string{"bash": "longhaul.bash", "zsh": "_longhaul", "fish": "longhaul.fish"} {
		if files["completions/"+name], err = output(nil, native, "completion", shell); err != nil {
			return nil, err
		}
	}
	files["THIRD-PARTY-LICENSES"], err = thirdPartyLicenses(target)
	return files, err
}

var legalFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice)`)

// thirdPartyLicenses gathers the terms of the modules that a binary holds.
func thirdPartyLicenses(target string) ([]byte, error) {
	list, err := output(goFor(target), "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.}}\t{{.Dir}}{{end}}{{end}}", program)
	if err != nil {
		return nil, err
	}
	var text []byte
	for _, line := range slices.Compact(slices.Sorted(strings.Lines(string(list)))) {
		module, dir, _ := strings.Cut(strings.TrimSpace(line), "\t")
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() || !legalFile.MatchString(entry.Name()) {
				continue
			}
			terms, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "==== %s: %s\n\n%s\n", module, entry.Name(), terms)
		}
	}
	return text, nil
}

// writeChecksums covers all of a version's archives, so targets can be built in several runs.
func writeChecksums(out, version string) error {
	entries, err := os.ReadDir(out)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "longhaul_"+version+"_") && strings.HasSuffix(name, ".tar.gz") {
			archive, err := os.ReadFile(filepath.Join(out, name))
			if err != nil {
				return err
			}
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), name)
		}
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}

func output(env []string, name string, args ...string) ([]byte, error) {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s %s: %w\n%s", name, args[0], err, bytes.TrimSpace(exit.Stderr))
	}
	return out, err
}
