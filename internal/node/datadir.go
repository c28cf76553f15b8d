package node

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// A data directory holds:
//
//	lock        held while a node runs
//	node.json   the identity below, with the cluster's secret key
//	tls/        this node's certificate, made anew at each start and renewal
//	store/      segments, with the store role
//	meta/       etcd, with the meta role; after a restore, meta-GENERATION/
const (
	identityFile   = "node.json"
	identityFormat = 1
)

// identity is what a node remembers of itself.
type identity struct {
	Format   int           `json:"format"`
	Instance string        `json:"instance"`
	Cluster  string        `json:"cluster"`
	Name     string        `json:"name"`
	Region   string        `json:"region"`
	Zone     string        `json:"zone,omitempty"`
	Roles    []netmap.Role `json:"roles"`

	PeerListen string `json:"peer_listen,omitempty"`
	// PeerPortChosen says that the node picked its peer port itself.
	PeerPortChosen bool `json:"peer_port_chosen,omitempty"`

	// Authority is the cluster's, as PEM. It is set once the node has founded a
	// cluster or been admitted to one.
	Authority string `json:"authority,omitempty"`
	Founder   bool   `json:"founder,omitempty"`
	// Registered is set once the node has been among the cluster's members.
	Registered bool `json:"registered,omitempty"`

	// Generation is 0 until the cluster's metadata is restored. Rejoining is set from when
	// the node learns of a later one until it has registered there.
	Generation uint64        `json:"generation,omitempty"`
	Rejoining  bool          `json:"rejoining,omitempty"`
	Roster     backup.Roster `json:"roster,omitzero"`

	// Etcd is an external etcd. Voters are where the embedded one last was, and
	// EtcdJoin is how this node's own member entered it.
	Etcd     []string   `json:"etcd,omitempty"`
	Voters   []string   `json:"voters,omitempty"`
	EtcdJoin *meta.Join `json:"etcd_join,omitempty"`
}

func (id *identity) has(role netmap.Role) bool { return slices.Contains(id.Roles, role) }

// dataDir is a locked data directory.
type dataDir struct {
	path string
	lock io.Closer
	identity
}

func openDataDir(path string) (*dataDir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data directory: %w", err)
	}
	d := &dataDir{path: path}
	var err error
	if d.lock, err = (vfs.Disk{}).Lock(d.join("lock")); errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data directory %s is in use by another Longhaul process; stop that one, or choose another --data-dir", path)
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock the data directory: %w", err)
	}
	if err := d.load(); err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	return d, nil
}

func (d *dataDir) join(name string) string { return filepath.Join(d.path, name) }

// metaDir is where the node's member of etcd keeps its data. Those of earlier
// generations are left alone.
func (d *dataDir) metaDir() string {
	if d.Generation == 0 {
		return d.join("meta")
	}
	return d.join(fmt.Sprintf("meta-%d", d.Generation))
}

func (d *dataDir) load() error {
	data, err := os.ReadFile(d.join(identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		for _, part := range []string{"store", "meta"} {
			if _, err := os.Stat(d.join(part)); err == nil {
				return fmt.Errorf("%s has data but no %s; put that file back, or start with an empty directory", d.path, identityFile)
			}
		}
		d.identity = identity{Format: identityFormat, Instance: rand.Text()}
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &d.identity); err != nil {
		return fmt.Errorf("%s is damaged: %w", d.join(identityFile), err)
	}
	if d.Format != identityFormat {
		return fmt.Errorf("%s has format %d, and this version of Longhaul reads %d", d.join(identityFile), d.Format, identityFormat)
	}
	return nil
}

func (d *dataDir) save() error {
	data, err := json.MarshalIndent(d.identity, "", "  ")
	if err == nil {
		err = vfs.ReplaceFile(vfs.Disk{}, d.join(identityFile), append(data, '\n'))
	}
	if err != nil {
		return fmt.Errorf("cannot write to the data directory: %w", err)
	}
	return nil
}

// adopt merges the settings into the identity. Cluster, name and roles are fixed
// once the node belongs to a cluster.
func (d *dataDir) adopt(c *Config) error {
	if d.Authority != "" {
		fixed := func(flag, given, remembered string) error {
			if given != "" && given != remembered {
				return invalid("%s is %s, but the node in %s has %s; leave the setting out, or use another --data-dir", flag, given, d.path, remembered)
			}
			return nil
		}
		if err := errors.Join(
			fixed("--cluster", c.Cluster, d.Cluster), fixed("--name", c.Name, d.Name), fixed("--roles", joinRoles(c.Roles), joinRoles(d.Roles)),
		); err != nil {
			return err
		}
		if len(c.Etcd) > 0 && len(d.Etcd) == 0 {
			return invalid("--etcd is set, but cluster %s has an embedded etcd", d.Cluster)
		}
	}
	d.Cluster, d.Zone = cmp.Or(c.Cluster, d.Cluster), cmp.Or(c.Zone, d.Zone)
	d.Region = cmp.Or(c.Region, d.Region, defaultRegion)
	d.Name = cmp.Or(c.Name, d.Name, cmp.Or(c.Region, "node")+"-"+strings.ToLower(d.Instance[:4]))
	if len(c.Roles) > 0 {
		d.Roles = c.Roles
	}
	if len(c.Etcd) > 0 {
		d.Etcd = c.Etcd
	}
	if c.MaxDisk != 0 && len(d.Roles) > 0 && !d.has(netmap.Store) {
		return invalid("--max-disk caps the store, and this node does not have that role")
	}
	// Port 0 on the same host keeps the port that was picked before.
	if host, anyPort := strings.CutSuffix(c.PeerListen, ":0"); c.PeerListen != "" && (!anyPort || !strings.HasPrefix(d.PeerListen, host+":")) {
		d.PeerListen, d.PeerPortChosen = c.PeerListen, false
	}
	return nil
}

func joinRoles(roles []netmap.Role) string {
	list := make([]string, len(roles))
	for i, role := range roles {
		list[i] = string(role)
	}
	return strings.Join(list, ",")
}
