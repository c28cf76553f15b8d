package meta

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/features"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"google.golang.org/protobuf/proto"
)

const (
	// noPeerURL is the recorded address of a member that has none. Nothing dials it.
	noPeerURL = "http://localhost:0"

	walFileBytes = 4 << 20
)

// etcd keeps two log files allocated ahead, by default of 64 MB each.
func init() { wal.SegmentSizeBytes = walFileBytes }

func (e *Embedded) configure(o EmbeddedOptions) (cfg config.ServerConfig, err error) {
	networked := o.PeerURL != ""
	switch {
	case o.Dir == "" || o.Name == "":
		return cfg, errors.New("a member needs a directory and a name")
	case networked != (o.RaftListener != nil) || networked != (o.APIListener != nil):
		return cfg, errors.New("a peer URL and both listeners must be given together")
	case o.Join != nil && !networked:
		return cfg, errors.New("a member needs a peer URL to join a cluster")
	}
	if e.peerURL, err = canonicalPeerURL(e.peerURL); err != nil {
		return cfg, err
	}
	urls, err := types.NewURLs([]string{e.peerURL})
	if err != nil {
		return cfg, err
	}
	peerTLS := transport.TLSInfo{CertFile: o.CertFile, KeyFile: o.KeyFile, TrustedCAFile: o.CAFile}
	if !peerTLS.Empty() || o.CAFile != "" {
		if e.clientTLS, err = peerTLS.ClientConfig(); err != nil {
			return cfg, fmt.Errorf("peer certificates: %w", err)
		}
	}
	logger := e.etcdLogger()
	return config.ServerConfig{
		Name:                o.Name,
		DataDir:             o.Dir,
		Logger:              logger,
		ServerFeatureGate:   features.NewDefaultServerFeatureGate(o.Name, logger),
		PeerURLs:            urls,
		PeerTLSInfo:         peerTLS,
		NewCluster:          true, // unless the directory has a log
		InitialPeerURLsMap:  types.URLsMap{o.Name: urls},
		InitialClusterToken: rand.Text(),
		MaxLearners:         math.MaxInt32,
		// etcd's own check refuses changes for five seconds after a member
		// connects. Promotion and removal ask the members themselves instead.
		StrictReconfigCheck: false,

		TickMs:        50,
		ElectionTicks: 10,
		PreVote:       true,

		// An entry is a whole batch, so few are kept in memory or replayed.
		// After 100 entries etcd cuts the first from its log. If a start replays that one
		// for want of a snapshot, an election can still ask for it, which halts the member.
		SnapshotCount:          99,
		SnapshotCatchUpEntries: 1024,
		MaxSnapFiles:           2,
		MaxWALFiles:            2,

		CompactionBatchLimit:              10_000,
		QuotaBackendBytes:                 8 << 30,
		BackendFreelistType:               bolt.FreelistMapType,
		BootstrapDefragThresholdMegabytes: defragThreshold(o.Dir),

		// The defaults of an external etcd, so that both behave alike.
		MaxTxnOps:                   128,
		MaxRequestBytes:             1536 << 10,
		MaxConcurrentStreams:        math.MaxUint32,
		BcryptCost:                  10,
		WarningApplyDuration:        time.Second,
		WarningUnaryRequestDuration: time.Second,
		V2Deprecation:               config.V2DeprDefault,
	}, nil
}

func canonicalPeerURL(peerURL string) (string, error) {
	u, err := parseEndpoint(peerURL)
	if err != nil {
		return "", err
	}
	return u.Scheme + "://" + u.Host, nil
}

// prepareDirectory checks for space, and gives a joiner its identity.
//
// A joiner starts from an empty log that names its member and cluster, and
// learns the rest from the leader. etcd's own way, from a list of all members,
// fails if another joins meanwhile, and resolves their host names, which stalls
// for half a minute where only a proxy knows them.
func prepareDirectory(cfg config.ServerConfig, join *Join) error {
	if wal.Exist(cfg.WALDir()) {
		return (&ballast{dir: cfg.DataDir}).makeRoom(spareBytes)
	}
	if err := checkSpace(cfg.DataDir, spareBytes+3*walFileBytes); err != nil || join == nil {
		return err
	}
	if join.Started {
		return fmt.Errorf("member %s has run before, but its data is gone: remove it from the cluster, then join again", cfg.Name)
	}
	identity, err := proto.Marshal(&pb.Metadata{NodeID: &join.MemberID, ClusterID: &join.ClusterID})
	if err != nil {
		return err
	}
	log, err := wal.Create(cfg.Logger, cfg.WALDir(), identity)
	if err != nil {
		return err
	}
	return log.Close()
}
