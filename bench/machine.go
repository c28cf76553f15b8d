package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// machine is what the hardware allows, whatever the server.
type machine struct {
	Platform string `json:"platform"`
	CPU      string `json:"cpu"`
	Cores    int    `json:"cores"`
	// SyncsPerSecond is for appends of 4 KiB to one file. SyncedBytesPerSecond is for
	// appends of 4 MiB, to one file or to four at once, whichever is faster.
	SyncsPerSecond         float64 `json:"syncs_per_second"`
	SyncedBytesPerSecond   float64 `json:"synced_bytes_per_second"`
	LoopbackBytesPerSecond float64 `json:"loopback_bytes_per_second"`
	LoopbackRoundTrip      float64 `json:"loopback_round_trip_ms"`
}

func measureMachine(ctx context.Context, dir string, each time.Duration) (machine, error) {
	const small, large, chunk = 4 << 10, 4 << 20, 256 << 10
	m := machine{Platform: runtime.GOOS + "/" + runtime.GOARCH, Cores: runtime.NumCPU()}
	processors, err := cpu.InfoWithContext(ctx)
	if err != nil {
		return m, err
	}
	if len(processors) > 0 {
		m.CPU = processors[0].ModelName
	}
	syncs, smallErr := fastestAppends(dir, small, each, 1)
	blocks, largeErr := fastestAppends(dir, large, each, 1, 4)
	chunks, streamErr := loopbackWrites(chunk, false, each)
	trips, echoErr := loopbackWrites(1, true, each)
	m.SyncsPerSecond, m.SyncedBytesPerSecond = syncs, blocks*large
	m.LoopbackBytesPerSecond, m.LoopbackRoundTrip = chunks*chunk, 1000/trips
	return m, errors.Join(smallErr, largeErr, streamErr, echoErr)
}

// perSecond repeats a step for that long, and returns its rate.
func perSecond(length time.Duration, step func(n int64) error) (float64, error) {
	began := time.Now()
	for n := int64(1); ; n++ {
		if err := step(n); err != nil {
			return 0, err
		}
		if elapsed := time.Since(began); elapsed >= length {
			return float64(n) / elapsed.Seconds(), nil
		}
	}
}

// fastestAppends is the best rate of synced appends, through the page cache and past
// it, to each of those numbers of files.
func fastestAppends(dir string, size int, length time.Duration, files ...int) (best float64, err error) {
	for _, mode := range []vfs.Mode{0, vfs.Direct} {
		for _, n := range files {
			rate, err := syncedAppends(dir, mode, n, size, length)
			if err != nil {
				return 0, err
			}
			best = max(best, rate)
		}
	}
	return best, nil
}

// syncedAppends returns the rate of synced appends, over that many files at once.
func syncedAppends(dir string, mode vfs.Mode, files, size int, length time.Duration) (float64, error) {
	var (
		writers errgroup.Group
		appends atomic.Int64
	)
	payload := vfs.Aligned(size)
	rand.Read(payload)
	began := time.Now()
	for i := range files {
		name := filepath.Join(dir, fmt.Sprint("probe-", i))
		file, err := vfs.Disk{}.Open(name, vfs.Create|mode)
		if err != nil {
			return 0, err
		}
		defer os.Remove(name)
		defer file.Close()
		writers.Go(func() error {
			_, err := perSecond(length, func(n int64) error {
				appends.Add(1)
				_, err := file.WriteAt(payload, (n-1)*int64(size))
				return errors.Join(err, file.Sync())
			})
			return err
		})
	}
	err := writers.Wait()
	return float64(appends.Load()) / time.Since(began).Seconds(), err
}

// loopbackWrites returns the rate of writes to a TCP connection whose other end
// discards them or, with echo, sends each back before the next.
func loopbackWrites(size int, echo bool, length time.Duration) (float64, error) {
	listener, err := net.Listen("tcp", peers.Loopback(0))
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, err
	}
	defer near.Close()
	far, err := listener.Accept()
	if err != nil {
		return 0, err
	}
	go func() {
		defer far.Close()
		for buf := make([]byte, size); ; {
			n, err := far.Read(buf)
			if err == nil && echo {
				_, err = far.Write(buf[:n])
			}
			if err != nil {
				return
			}
		}
	}()
	buf := make([]byte, size)
	return perSecond(length, func(int64) error {
		_, err := near.Write(buf)
		if err == nil && echo {
			_, err = io.ReadFull(near, buf)
		}
		return err
	})
}
