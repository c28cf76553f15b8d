//go:build conformance && linux

package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// sandboxVariable makes the test binary a sandbox, and names its directory.
const sandboxVariable = "CONFORMANCE_SANDBOX"

// job is one test to run.
type job struct {
	Mode   mode
	Suite  suite
	Binary string
	Test   upstreamTest
	Limit  time.Duration
}

// outcome is how a job went. Failure is empty if the test passed.
type outcome struct {
	Failure, Output, ServerLog string
	// RemoteTopics counts the test's topics that were seen owned in another region.
	RemoteTopics int
}

// sandbox is the outside of a sandbox, whose process starts with its first job.
type sandbox struct {
	dir      string
	cmd      *exec.Cmd
	jobs     io.WriteCloser
	outcomes *json.Decoder
}

func (s *sandbox) start() (err error) {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = []string{sandboxVariable + "=" + s.dir, "PATH=" + os.Getenv("PATH"), "HOME=" + s.dir}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if s.jobs, err = cmd.StdinPipe(); err != nil {
		return err
	}
	outcomes, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("enter new user and network namespaces: %w", err)
	}
	s.cmd, s.outcomes = cmd, json.NewDecoder(outcomes)
	return nil
}

func (s *sandbox) run(j job) (result outcome) {
	if s.cmd == nil {
		if err := s.start(); err != nil {
			return outcome{Failure: err.Error()}
		}
	}
	if err := errors.Join(json.NewEncoder(s.jobs).Encode(j), s.outcomes.Decode(&result)); err != nil {
		s.close()
		return outcome{Failure: "the sandbox ended: " + err.Error()}
	}
	return result
}

func (s *sandbox) close() {
	if s.cmd != nil {
		_ = s.jobs.Close()
		_ = s.cmd.Wait() // It has said on standard error why it failed.
		s.cmd = nil
	}
}

// serveSandbox is the inside of a sandbox.
func serveSandbox() error {
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	r := runner{dir: filepath.Join(os.Getenv(sandboxVariable), "deployment")}
	defer r.discard()
	jobs, outcomes := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for jobs.More() {
		var j job
		if err := jobs.Decode(&j); err != nil {
			return err
		}
		if err := outcomes.Encode(r.run(j)); err != nil {
			return err
		}
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	if err := unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, request); err != nil || request.Uint16()&unix.IFF_UP != 0 {
		return err
	}
	request.SetUint16(request.Uint16() | unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// runner runs one test at a time, and keeps its deployment while that stays as new.
type runner struct {
	dir        string
	deployment *deployment
}

func (r *runner) discard() {
	if r.deployment != nil {
		r.deployment.stop()
		r.deployment = nil
	}
}

func (r *runner) run(j job) (result outcome) {
	var err error
	if r.deployment == nil {
		r.deployment = &deployment{dir: r.dir}
		err = r.deployment.start(j)
	}
	d := r.deployment
	if err == nil && j.Mode == stretched {
		err = d.spaceFor(j.Test.Name)
	}
	if err == nil {
		stopWatching := func() (int, error) { return 0, nil }
		if j.Mode == stretched {
			stopWatching = watchOwners(d.api)
		}
		var misplaced error
		result.Output, err = runUpstream(j)
		result.RemoteTopics, misplaced = stopWatching()
		err = errors.Join(err, misplaced, d.alive())
	}
	if err != nil {
		result.Failure, result.ServerLog = err.Error(), d.log()
	} else {
		result.Output = ""
	}
	if err != nil || !d.reset() {
		r.discard()
	}
	return result
}

func runUpstream(j job) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), j.Limit+10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, j.Suite.program(j.Test.Dir), "-test.v", "-test.timeout="+j.Limit.String(), "-test.run=^"+j.Test.Name+"$")
	cmd.Dir, cmd.SysProcAttr = filepath.Join(j.Suite.Source, j.Test.Dir), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	raw, err := cmd.CombinedOutput()
	output := string(raw)
	if err == nil && (!strings.Contains(output, "--- PASS: "+j.Test.Name+" ") || strings.Contains(output, "--- SKIP: ")) {
		err = errors.New("the test, or a part of it, was skipped")
	}
	return tail(output, maxOutput), err
}
