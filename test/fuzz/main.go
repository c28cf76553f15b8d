// Command fuzz finds every fuzz target under internal, builds it, and runs it
// with one worker. Run it from the root of the repository:
//
//	go run ./test/fuzz --time 10m --parallel 8
//
// An input that fails is saved in its package's testdata, where go test runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	duration = flag.Duration("time", 10*time.Minute, "how long each target runs; 0 only builds them")
	parallel = flag.Int("parallel", runtime.NumCPU(), "how many targets run at once")
	rebuild  = flag.Bool("build", true, "build the targets first; without it, those of the last run are used")
	only     = flag.String("run", "", "only the targets whose package/name matches this regular expression")
	keep     = flag.String("dir", "", "where binaries and the inputs found so far are kept (default: in the user's cache)")

	declaration = regexp.MustCompile(`(?m)^func (Fuzz\w*)\(`)
	progress    = regexp.MustCompile(`execs: (\d+)`)
)

type target struct{ dir, name string }

func (t target) String() string {
	return strings.TrimPrefix(filepath.ToSlash(t.dir), "internal/") + "/" + t.name
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "fuzz:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if *parallel < 1 {
		return errors.New("--parallel must be at least 1")
	}
	targets, err := find()
	if err != nil {
		return err
	}
	work, err := workDir()
	if err != nil {
		return err
	}
	if *rebuild {
		err = build(ctx, work, targets)
	}
	if err != nil || *duration <= 0 {
		return err
	}
	fmt.Printf("%-36s %12s %8s %8s  %s\n", "target", "executions", "time", "CPU", "result")
	var failed atomic.Int32
	var running errgroup.Group
	running.SetLimit(*parallel)
	for _, t := range targets {
		running.Go(func() error {
			if ctx.Err() == nil && !t.fuzz(ctx, work) {
				failed.Add(1)
			}
			return ctx.Err()
		})
	}
	if err := running.Wait(); err != nil || failed.Load() == 0 {
		return err
	}
	return fmt.Errorf("%d of %d targets failed", failed.Load(), len(targets))
}

func workDir() (string, error) {
	if *keep != "" {
		return filepath.Abs(*keep)
	}
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "longhaul", "fuzz"), err
}

func find() (targets []target, err error) {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return nil, fmt.Errorf("--run: %w", err)
	}
	err = filepath.WalkDir("internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range declaration.FindAllSubmatch(source, -1) {
			if t := (target{filepath.Dir(path), string(match[1])}); wanted.MatchString(t.String()) {
				targets = append(targets, t)
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("run it from the root of the repository: %w", err)
	} else if len(targets) == 0 {
		return nil, fmt.Errorf("no target matches %q", *only)
	}
	return targets, nil
}

// build instruments only Longhaul's own code. go test -fuzz would compile every
// dependency again, and scan the counters of all of etcd after each input.
func build(ctx context.Context, work string, targets []target) error {
	args := []string{
		"test", "-c", "-vet=off", "-ldflags=-w", "-o", work + string(filepath.Separator),
		"-gcflags=./internal/...=-d=libfuzzer", "-gcflags=./internal/pulsar/wire/pb=",
	}
	for _, t := range targets {
		args = append(args, "./"+filepath.ToSlash(t.dir))
	}
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	return cmd.Run()
}

// fuzz runs one target, prints its row, and says whether it passed.
func (t target) fuzz(ctx context.Context, work string) bool {
	cmd := exec.CommandContext(ctx, filepath.Join(work, filepath.Base(t.dir)+".test"),
		"-test.run=^$", "-test.fuzz=^"+t.name+"$", "-test.parallel=1", "-test.fuzztime="+duration.String(),
		"-test.fuzzminimizetime=200x", "-test.fuzzcachedir="+filepath.Join(work, "corpus", t.dir))
	cmd.Dir, cmd.Env = t.dir, append(os.Environ(), "GOMAXPROCS=1")
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it ends its worker
	began := time.Now()
	output, err := cmd.CombinedOutput()
	executions, result, cpu := "0", "ok", time.Duration(0)
	var said strings.Builder
	for line := range strings.Lines(string(output)) {
		if match := progress.FindStringSubmatch(line); match != nil {
			executions = match[1]
		} else if !strings.HasPrefix(line, "fuzz: elapsed") {
			said.WriteString("    " + line)
		}
	}
	if state := cmd.ProcessState; state != nil {
		cpu = state.UserTime() + state.SystemTime()
	}
	if err == nil && executions == "0" {
		err = errors.New("it tried no new input")
	}
	if err != nil {
		result = fmt.Sprintf("FAILED: %v\n%s", err, &said)
	}
	fmt.Printf("%-36s %12s %7.0fs %7.1fs  %s\n", t, executions, time.Since(began).Seconds(), cpu.Seconds(), result)
	return err == nil
}
