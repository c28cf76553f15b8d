//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const benchAddress = "10.0.0.3"

// site is a network namespace at one end of the line. This process reaches it at
// the same address as the other site does, but directly.
type site struct {
	name, address string
	device        *os.File
	// work is run by a thread that lives in the namespace.
	work chan func()
}

// network is two sites and the line between them. Data crosses from east to west.
type network struct {
	east, west *site
	*line
}

// newNetwork must be called in a network namespace of this process's own.
func newNetwork(congestion string) (*network, error) {
	n := &network{east: &site{name: "east", address: "10.0.0.1"}, west: &site{name: "west", address: "10.0.0.2"}}
	if err := errors.Join(n.east.create(n.west, congestion), n.west.create(n.east, congestion)); err != nil {
		return nil, fmt.Errorf("set up the network, which needs iproute2 and access to /dev/net/tun: %w", err)
	}
	n.line = newLine(n.east.device, n.west.device)
	return n, nil
}

// inside runs f in the site. Processes that it starts stay there.
func (s *site) inside(f func() error) error {
	done := make(chan error)
	s.work <- func() { done <- f() }
	return <-done
}

func (s *site) create(other *site, congestion string) error {
	s.work = make(chan func())
	go func() {
		runtime.LockOSThread()
		for f := range s.work {
			f()
		}
	}()
	var thread int
	if err := s.inside(func() error { thread = unix.Gettid(); return unix.Unshare(unix.CLONE_NEWNET) }); err != nil {
		return err
	}
	if err := ip(fmt.Sprintf(`link add %[1]s type veth peer name bench netns %[2]d
		address add %[3]s peer %[4]s dev %[1]s
		link set %[1]s up`, s.name, thread, benchAddress, s.address)); err != nil {
		return err
	}
	return s.inside(func() (err error) {
		if s.device, err = openTUN("line"); err != nil {
			return err
		}
		// No connection may profit or suffer from what an earlier one learned.
		err = os.WriteFile("/proc/sys/net/ipv4/tcp_no_metrics_save", []byte("1"), 0)
		if congestion != "" {
			err = errors.Join(err, os.WriteFile(congestionSetting, []byte(congestion), 0))
		}
		return errors.Join(err, ip(fmt.Sprintf(`link set lo up
			address add %[1]s peer %[2]s dev bench
			link set bench up
			link set line txqueuelen 20000 up
			route add %[3]s dev line src %[1]s`, s.address, benchAddress, other.address)))
	})
}

const congestionSetting = "/proc/sys/net/ipv4/tcp_congestion_control"

// tcpSettings returns the kernel's settings that bear most on the results.
func (s *site) tcpSettings() (map[string]string, error) {
	settings := map[string]string{}
	return settings, s.inside(func() error {
		for _, name := range []string{"tcp_congestion_control", "tcp_wmem", "tcp_rmem"} {
			value, err := os.ReadFile("/proc/sys/net/ipv4/" + name)
			if err != nil {
				return err
			}
			settings[name] = strings.Join(strings.Fields(string(value)), " ")
		}
		return nil
	})
}

func ip(script string) error {
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(script + "\n")
	_, err := output(command)
	return err
}

// output runs a command to its end.
func output(command *exec.Cmd) (string, error) {
	var complaints strings.Builder
	command.Stderr = &complaints
	text, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", command, err, &complaints)
	}
	return string(text), nil
}

// openTUN creates a device, with an MTU of 1500, that takes trains of TCP segments.
func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.IoctlIfreq(fd, unix.TUNSETIFF, request), unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4)); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}
