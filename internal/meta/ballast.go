package meta

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// etcd cannot carry on after a write has failed. So a member keeps a file of ballast,
// which it deletes when another program fills the disk, and makes again when there is
// room. Should that space be taken too, this node's writes wait.
const (
	// spareBytes is the free space below which writes wait.
	spareBytes   = 16 << 20
	ballastBytes = 24 << 20
	// ballastInterval is how often the disk is looked at between this node's own writes.
	ballastInterval = 100 * time.Millisecond
)

var errDiskFull = errors.New("the metadata disk is full")

type ballast struct {
	dir string
	mu  sync.Mutex
}

func (b *ballast) path() string { return filepath.Join(b.dir, "ballast") }

// makeRoom sees to it that need bytes are free, or says that the disk is full.
func (b *ballast) makeRoom(need uint64) error {
	if err := checkSpace(b.dir, need); !errors.Is(err, errDiskFull) {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := os.Remove(b.path()); err == nil {
		_ = (vfs.Disk{}).SyncDir(b.dir) // Some file systems free blocks only then. The check below tells.
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return checkSpace(b.dir, need)
}

// lay makes the file, if that leaves ample space.
func (b *ballast) lay() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if info, err := os.Stat(b.path()); err == nil && info.Size() == ballastBytes {
		return nil
	} else if err := checkSpace(b.dir, ballastBytes+2*spareBytes); err != nil {
		return err
	}
	return allocate(b.path(), ballastBytes)
}

// takesFiles reports whether the disk has room for what etcd needs to start.
func (b *ballast) takesFiles() bool {
	probe := b.path() + ".probe"
	return b.makeRoom(spareBytes+walFileBytes) == nil && allocate(probe, walFileBytes) == nil && os.Remove(probe) == nil
}

func allocate(path string, size int64) error {
	f, err := (vfs.Disk{}).Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if err = errors.Join(f.Allocate(size), f.Close()); err != nil {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

// keepBallast runs until the member ends. Other members' writes, and etcd's own,
// arrive without asking for room.
func (e *Embedded) keepBallast() {
	for ok := true; ok; ok = alarm.Sleep(e.ctx, ballastInterval) {
		if e.ballast.makeRoom(spareBytes) == nil {
			_ = e.ballast.lay() // It is tried again, and a broken disk shows at etcd's next write.
		}
	}
}

// Revivable reports whether the member has halted for lack of space, and there is
// room again. Only a new process can run it: the halted one keeps its locks.
func (e *Embedded) Revivable() bool {
	f := e.failure.get()
	if f == nil {
		return false
	}
	// etcd's libraries keep only the text of some errors.
	says := func(errno syscall.Errno) bool { return strings.Contains(f.err.Error(), errno.Error()) }
	return (says(syscall.ENOSPC) || says(syscall.EDQUOT)) && e.ballast.takesFiles()
}

func checkSpace(dir string, need uint64) error {
	_, free, err := (vfs.Disk{}).Space(dir)
	if err != nil {
		return fmt.Errorf("free space of %s: %w", dir, err)
	} else if uint64(free) < need {
		return fmt.Errorf("%w: %s has %d MiB free and needs %d MiB", errDiskFull, dir, free>>20, need>>20)
	}
	return nil
}
