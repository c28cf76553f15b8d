package peers

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// LonghaulCluster starts three nodes with all roles in one region, at their
// defaults. The first founds the cluster, and so leads etcd.
func LonghaulCluster(ctx context.Context, _ *Options, dir string) (*Cluster, error) {
	program, err := LonghaulProgram(ctx, dir)
	if err != nil {
		return nil, err
	}
	return LonghaulClusterOf(ctx, program, dir)
}

// LonghaulClusterOf is LonghaulCluster for a program already built.
func LonghaulClusterOf(ctx context.Context, program, dir string) (*Cluster, error) {
	return startCluster(ctx, dir, func(c *Cluster, _ int) error {
		admin, entry := client.New(c.Nodes[0].AdminURL()), "--init"
		for i, n := range c.Nodes {
			if _, err := c.home(n.Name, ""); err != nil {
				return err
			}
			if err := c.launch(n.Name, exec.Command(program, "node", entry, "--cluster", "bench", "--region", "here", "--name", n.Name, "--data-dir", "data",
				"--listen", Loopback(n.Port), "--http-listen", Loopback(n.AdminPort), "--peer-listen", Loopback(n.peerPort))); err != nil {
				return err
			}
			if i > 0 {
				continue
			}
			if err := c.await("a join token", func(ctx context.Context) error {
				token, err := admin.JoinToken(ctx, 0)
				entry = "--join=" + token.Token
				return err
			}); err != nil {
				return err
			}
		}
		return c.await("three voters", func(ctx context.Context) error {
			for _, n := range c.Nodes {
				nodes, err := client.New(n.AdminURL()).Nodes(ctx)
				if err != nil {
					return err
				}
				if up := slices.DeleteFunc(nodes, func(n client.Node) bool { return n.State != netmap.Present || n.Etcd != "voter" }); len(up) < ClusterSize {
					return fmt.Errorf("%s sees %d", n.Name, len(up))
				}
			}
			return nil
		})
	})
}

// zooKeeperConfig has the tick of Pulsar's zookeeper.conf.
const zooKeeperConfig = `tickTime=2000
dataDir=data
clientPortAddress=127.0.0.1
clientPort=%d
admin.enableServer=false
`

// pulsarNodeConfig follows PulsarConfig, and is read by both broker and bookie.
const pulsarNodeConfig = `clusterName=bench
metadataStoreUrl=zk:%[1]s
zkServers=%[1]s
brokerServicePort=%[2]d
webServicePort=%[3]d
bookiePort=%[4]d
listeningInterface=%[5]s
journalDirectories=journal
ledgerDirectories=ledgers
managedLedgerDefaultEnsembleSize=3
managedLedgerDefaultWriteQuorum=3
managedLedgerDefaultAckQuorum=2
`

// PulsarCluster starts one ZooKeeper, and three nodes that each run a broker and a bookie.
func PulsarCluster(ctx context.Context, o *Options, dir string) (*Cluster, error) {
	local, err := loopbackInterface()
	if err != nil {
		return nil, err
	}
	return startCluster(ctx, dir, func(c *Cluster, zooKeeperPort int) error {
		launch := func(name, settings, class string, args ...string) error {
			home, err := c.home(name, settings)
			if err != nil {
				return err
			}
			command, err := o.PulsarClass(ctx, home, class, args...)
			if err != nil {
				return err
			}
			return c.launch(name, command)
		}
		zooKeeper, first := Loopback(zooKeeperPort), c.Nodes[0]
		if err := launch("zookeeper", fmt.Sprintf(zooKeeperConfig, zooKeeperPort), "org.apache.zookeeper.server.ZooKeeperServerMain", "conf"); err != nil {
			return err
		}
		if err := c.await("ZooKeeper", func(ctx context.Context) error {
			probe, err := new(net.Dialer).DialContext(ctx, "tcp", zooKeeper)
			if err != nil {
				return err
			}
			return probe.Close()
		}); err != nil {
			return err
		}
		setUp, err := o.PulsarClass(ctx, dir, "org.apache.pulsar.PulsarClusterMetadataSetup", "--cluster", "bench",
			"--metadata-store", "zk:"+zooKeeper, "--configuration-metadata-store", "zk:"+zooKeeper, "--initial-num-stream-storage-containers", "0",
			"--web-service-url", first.AdminURL(), "--broker-service-url", "pulsar://"+Loopback(first.Port))
		if err != nil {
			return err
		}
		// The tool would wait for a ZooKeeper that has ended.
		if err := runTool(exec.CommandContext(c.ctx, setUp.Path, setUp.Args[1:]...)); err != nil {
			return err
		}
		for _, n := range c.Nodes {
			settings := PulsarConfig + fmt.Sprintf(pulsarNodeConfig, zooKeeper, n.Port, n.AdminPort, n.peerPort, local)
			if err := launch(n.Name, settings, "org.apache.pulsar.PulsarBrokerStarter", "--broker-conf", "conf", "--run-bookie", "--bookie-conf", "conf"); err != nil {
				return err
			}
		}
		return c.awaitNodes("/admin/v2/brokers/ready")
	})
}

// kafkaNodeConfig lets followers fetch in large steps, and sync many partitions at once.
const kafkaNodeConfig = `process.roles=broker,controller
node.id=%d
listeners=PLAINTEXT://%s,CONTROLLER://%s
controller.listener.names=CONTROLLER
controller.quorum.voters=%s
log.dirs=data
log.segment.delete.delay.ms=0
num.replica.fetchers=4
replica.fetch.max.bytes=16777216
replica.fetch.response.max.bytes=67108864
replica.socket.receive.buffer.bytes=-1
`

// KafkaCluster starts three nodes that are each a broker and a controller. A
// node's id is its index. They take no topic of three copies until all are up.
func KafkaCluster(ctx context.Context, o *Options, dir string) (*Cluster, error) {
	return startCluster(ctx, dir, func(c *Cluster, _ int) error {
		var (
			voters  []string
			brokers []*exec.Cmd
		)
		for id, n := range c.Nodes {
			voters = append(voters, fmt.Sprint(id, "@", Loopback(n.peerPort)))
		}
		for id, n := range c.Nodes {
			home, err := c.home(n.Name, "")
			if err != nil {
				return err
			}
			broker, err := o.KafkaNode(ctx, home, "trio", KafkaTuning+fmt.Sprintf(kafkaNodeConfig, id, Loopback(n.Port), Loopback(n.peerPort), strings.Join(voters, ",")))
			if err != nil {
				return err
			}
			brokers = append(brokers, broker)
		}
		for id, n := range c.Nodes {
			if err := c.launch(n.Name, brokers[id]); err != nil {
				return err
			}
		}
		return nil
	})
}

//go:embed kafka/LineProducer.java
var lineProducer []byte

// KafkaLineProducer returns the command that runs kafka/LineProducer.java, which needs a JDK.
func (o *Options) KafkaLineProducer(ctx context.Context, c *Cluster, topic string) (*exec.Cmd, error) {
	source := filepath.Join(c.dir, "LineProducer.java")
	if err := os.WriteFile(source, lineProducer, 0o644); err != nil {
		return nil, err
	}
	return o.KafkaClass(ctx, c.dir, source, strings.Join(c.Addresses(), ","), topic)
}

const natsNodeConfig = `server_name: %q
listen: %q
http: %q
jetstream {
store_dir: data
%s
}
cluster {
name: bench
listen: %q
routes: [%s]
}
`

// NATSCluster starts three servers with JetStream, which gets a further setting.
func NATSCluster(ctx context.Context, o *Options, dir, setting string) (*Cluster, error) {
	program, err := o.NATSProgram(ctx)
	if err != nil {
		return nil, err
	}
	return startCluster(ctx, dir, func(c *Cluster, _ int) error {
		var routes []string
		for _, n := range c.Nodes {
			routes = append(routes, `"nats://`+Loopback(n.peerPort)+`"`)
		}
		for _, n := range c.Nodes {
			if _, err := c.home(n.Name, fmt.Sprintf(natsNodeConfig, n.Name, Loopback(n.Port), Loopback(n.AdminPort), setting, Loopback(n.peerPort), strings.Join(routes, ","))); err != nil {
				return err
			}
			if err := c.launch(n.Name, exec.Command(program, "--config", "conf")); err != nil {
				return err
			}
		}
		return c.awaitNodes("/healthz")
	})
}
