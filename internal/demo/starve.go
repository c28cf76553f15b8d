package demo

import (
	"fmt"
	"syscall"
	"time"
)

// StarvedShare is the share of the time that a starved node usually gets.
const StarvedShare = 0.1

const (
	// quotaPeriod is that of Linux's CPU quotas. It is far below the second after
	// which peers give a node up, so a starved node is slow and never absent.
	quotaPeriod        = 100 * time.Millisecond
	minShare, maxShare = 0.05, 0.95
)

// quota lets a process run for a share of each period, and stops it for the rest.
type quota struct{ running time.Duration }

// Starve lets the target's nodes run for only a share of the time, as a container's
// CPU quota would. It lasts until Relieve, or until the process ends.
func (d *Demo) Starve(target string, share float64) error {
	if !(share >= minShare && share <= maxShare) {
		return fmt.Errorf("a starved node runs %.0f%% to %.0f%% of the time, not %.0f%%", 100*minShare, 100*maxShare, 100*share)
	}
	return d.apply(target, func(n *Node) error { return n.starve(&quota{time.Duration(share * float64(quotaPeriod))}) })
}

// Relieve undoes Starve.
func (d *Demo) Relieve(target string) error {
	return d.apply(target, func(n *Node) error { n.relieve(); return nil })
}

// Starved reports whether the node's latest process is under Starve.
func (n *Node) Starved() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process != nil && n.process.quota != nil
}

func (n *Node) starve(q *quota) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state != Running {
		return fmt.Errorf("cannot starve node %s: it is %s", n.Name, n.state)
	}
	p := n.process
	p.quota = q
	go func() {
		for n.enforce(p, q, syscall.SIGCONT, q.running) && n.enforce(p, q, syscall.SIGSTOP, quotaPeriod-q.running) {
		}
	}()
	return nil
}

// enforce signals and then waits. It is false once q no longer holds. Signals are sent
// under the lock, so none follows the SIGCONT of relieve.
func (n *Node) enforce(p *process, q *quota, signal syscall.Signal, wait time.Duration) bool {
	n.mu.Lock()
	holds := p.quota == q && n.process == p
	if holds && n.state == Running {
		_ = p.Signal(signal) // It may just have ended, which the wait finds.
	}
	n.mu.Unlock()
	if !holds {
		return false
	}
	select {
	case <-time.After(wait):
		return true
	case <-p.exited:
		return false
	}
}

func (n *Node) relieve() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.process; p != nil && p.quota != nil {
		if p.quota = nil; n.state != Frozen {
			_ = p.Signal(syscall.SIGCONT) // It may have ended.
		}
	}
}
