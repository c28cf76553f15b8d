package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const (
	roomyDisk = 8 << 30
	// fillerBytes is about how much is left for the filler once the disk has shrunk.
	fillerBytes = 16 << 20
	fillerName  = "filler"
)

// disk is the one that the nemesis fills. Where mounting is allowed it is a tmpfs
// under a node's whole data directory, etcd included. Elsewhere the node is
// restarted with a --max-disk below what it holds, and again without.
type disk struct {
	node     string
	dir      string
	settings string // the node's --config file
	usual    []byte // what that says while the disk has room
	mounted  bool
	full     bool
}

func newDisk(node, dir, usual string, mount bool) (*disk, error) {
	d := &disk{node: node, dir: dir, settings: dir + ".yaml", usual: []byte(usual)}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	d.mounted = mount && run("mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%d,mode=700", int64(roomyDisk)), "tmpfs", dir) == nil
	return d, os.WriteFile(d.settings, d.usual, 0o600)
}

func (d *disk) filler() string { return filepath.Join(d.dir, fillerName) }

func (d *disk) resize(bytes uint64) error {
	return run("mount", "-o", fmt.Sprintf("remount,size=%d", bytes), d.dir)
}

// fill shrinks the tmpfs first, so that the filler takes little memory.
func (d *disk) fill() error {
	d.full = true
	if !d.mounted {
		return os.WriteFile(d.settings, []byte("max-disk: 1MiB\n"), 0o600)
	}
	var fs syscall.Statfs_t
	if err := syscall.Statfs(d.dir, &fs); err != nil {
		return err
	}
	if err := d.resize((fs.Blocks-fs.Bfree)*uint64(fs.Bsize) + fillerBytes); err != nil {
		return err
	}
	filler, err := os.Create(d.filler())
	if err != nil {
		return err
	}
	defer filler.Close()
	for chunk := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(chunk)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return nil
	}
	return err
}

func (d *disk) free() error {
	d.full = false
	if !d.mounted {
		return os.WriteFile(d.settings, d.usual, 0o600)
	}
	return errors.Join(os.Remove(d.filler()), d.resize(roomyDisk))
}

func (d *disk) close() error {
	if !d.mounted {
		return nil
	}
	return run("umount", d.dir)
}

func run(name string, args ...string) error {
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %v: %w: %s", name, args, err, output)
	}
	return nil
}
