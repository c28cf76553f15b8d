package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

const (
	// leastCPU keeps a rate per CPU-second finite.
	leastCPU = time.Millisecond
	// tailBytes is how much of a program's output goes with its error.
	tailBytes = 3000
)

// Server is a running child process.
type Server struct {
	command *exec.Cmd
	process *process.Process
	logPath string
	exited  chan struct{}
}

// Start starts a command in dir. The context it returns ends when the
// process does. The caller must call Stop.
func Start(ctx context.Context, command *exec.Cmd, dir string) (*Server, context.Context, error) {
	s := &Server{command: command, logPath: filepath.Join(dir, "server.log"), exited: make(chan struct{})}
	log, err := os.Create(s.logPath)
	if err != nil {
		return nil, nil, err
	}
	defer log.Close()
	command.Dir, command.Stdout, command.Stderr = dir, log, log
	command.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "LONGHAUL_") || strings.HasPrefix(v, "PULSAR_")
	})
	if err := command.Start(); err != nil {
		return nil, nil, err
	}
	s.process = &process.Process{Pid: int32(command.Process.Pid)}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_ = command.Wait() // Stop reports the exit status
		close(s.exited)
		cancel()
	}()
	return s, ctx, nil
}

// Stop kills the server, whose data is of no further use. It adds the end of
// the server's log to failure, if there is one.
func (s *Server) Stop(failure error) error {
	select {
	case <-s.exited:
		failure = errors.Join(fmt.Errorf("the server ended by itself: %v", s.command.ProcessState), failure)
	default:
		_ = s.command.Process.Kill() // fails only if it has just ended
		<-s.exited
	}
	if failure == nil {
		return nil
	}
	log, err := os.ReadFile(s.logPath)
	return errors.Join(fmt.Errorf("%w\nthe server's log ends:\n%s", failure, tail(log)), err)
}

// RSS returns the resident memory in bytes.
func (s *Server) RSS() (uint64, error) {
	memory, err := s.process.MemoryInfo()
	if err != nil {
		return 0, err
	}
	return memory.RSS, nil
}

// Meter returns the server's CPU time (user and system) and peak memory while
// work runs.
func (s *Server) Meter(work func() error) (cpuSeconds float64, peakRSS uint64, err error) {
	return meter(s, work)
}

// metered is one process or several.
type metered interface {
	CPU() (time.Duration, error)
	RSS() (uint64, error)
}

func meter(s metered, work func() error) (cpuSeconds float64, peakRSS uint64, err error) {
	before, err := s.CPU()
	if err != nil {
		return 0, 0, err
	}
	ticker, done := time.NewTicker(50*time.Millisecond), make(chan error)
	defer ticker.Stop()
	go func() { done <- work() }()
	for working := true; working; {
		select {
		case err = <-done:
			working = false
		case <-ticker.C:
		}
		rss, _ := s.RSS() // a server that is gone fails the work too
		peakRSS = max(peakRSS, rss)
	}
	if err != nil {
		return 0, 0, err
	}
	after, err := s.CPU()
	if err != nil {
		return 0, 0, err
	}
	return max(after-before, leastCPU).Seconds(), peakRSS, nil
}

// FreePorts returns n different ports that are free on loopback.
func FreePorts(n int) (ports []int, err error) {
	for range n {
		listener, err := net.Listen("tcp", Loopback(0))
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}

// Loopback is the address of a port on this machine.
func Loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// runTool runs a build tool to its end.
func runTool(command *exec.Cmd) error {
	command.WaitDelay = time.Second
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, tail(output))
	}
	return nil
}

func tail(output []byte) []byte { return output[max(len(output)-tailBytes, 0):] }
