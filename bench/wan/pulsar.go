//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

const subscription = "bench"

// pulsarTuning lifts the replicator's limit of 1,000 messages in flight.
var pulsarTuning = []string{"replicationProducerQueueSize=10000"}

func (s *site) serviceURL() string { return "pulsar://" + s.address + ":6650" }
func (s *site) adminURL() string   { return "http://" + s.address + ":8080" }

func fetchLonghaul(ctx context.Context, s *settings) (err error) {
	if s.longhaul == "" {
		s.longhaul, err = peers.LonghaulProgram(ctx, s.scratch)
	} else {
		s.longhaul, err = filepath.Abs(s.longhaul)
	}
	return err
}

func startLonghaul(r *rig) (driver, error) {
	for _, at := range []*site{r.east, r.west} {
		dir, err := r.directory(at.name, "")
		if err != nil {
			return nil, err
		}
		if err := r.launch(at, dir, exec.Command(r.longhaul, "standalone", "--cluster", at.name, "--data-dir", "data", "--insecure",
			"--listen", at.address+":6650", "--http-listen", at.address+":8080", "--peer-listen", at.address+":7650")); err != nil {
			return nil, err
		}
	}
	d := newPulsarDriver(r, "public/default")
	if err := d.awaitStart(r); err != nil {
		return nil, err
	}
	invitation, err := client.New(r.east.adminURL()).Invite(r.ctx, []string{d.namespace})
	if err != nil {
		return nil, err
	}
	if _, err := d.admin.Accept(r.ctx, invitation); err != nil {
		return nil, err
	}
	if _, err := output(exec.CommandContext(r.ctx, r.longhaul, "namespace", "set", d.namespace, "--replicate", "east>west", "--url", r.east.adminURL())); err != nil {
		return nil, err
	}
	return d, d.subscribe(r, randomTopic, logTopic)
}

func fetchPulsar(ctx context.Context, s *settings) error {
	_, err := s.PulsarClass(ctx, "", "")
	return err
}

// pulsarWith starts two standalones, with these settings on top of peers.PulsarConfig.
func pulsarWith(settings ...string) func(*rig) (driver, error) {
	return func(r *rig) (driver, error) {
		for _, at := range []*site{r.east, r.west} {
			dir, err := r.directory(at.name, fmt.Sprintf("%sclusterName=%s\nbindAddress=0.0.0.0\nadvertisedAddress=%s\nbrokerServicePort=6650\nwebServicePort=8080\n%s",
				peers.PulsarConfig, at.name, at.address, strings.Join(settings, "\n")))
			if err != nil {
				return nil, err
			}
			command, err := r.PulsarClass(r.ctx, dir, "org.apache.pulsar.PulsarStandaloneStarter",
				"--config", "conf", "--no-functions-worker", "--no-stream-storage", "--advertised-address", at.address)
			if err != nil {
				return nil, err
			}
			if err := r.launch(at, dir, command); err != nil {
				return nil, err
			}
		}
		d := newPulsarDriver(r, "bench/wan")
		if err := d.awaitStart(r); err != nil {
			return nil, err
		}
		for _, side := range []struct {
			at, other *site
			clusters  string
		}{{r.west, r.east, `["west"]`}, {r.east, r.west, `["east","west"]`}} {
			if err := errors.Join(
				put(r.ctx, side.at, "clusters/"+side.other.name, fmt.Sprintf(`{"serviceUrl":%q,"brokerServiceUrl":%q}`, side.other.adminURL(), side.other.serviceURL())),
				put(r.ctx, side.at, "tenants/bench", `{"allowedClusters":["east","west"]}`),
				put(r.ctx, side.at, "namespaces/"+d.namespace, `{"replication_clusters":`+side.clusters+`}`),
			); err != nil {
				return nil, err
			}
		}
		return d, d.subscribe(r, randomTopic, logTopic)
	}
}

func put(ctx context.Context, at *site, path, body string) error {
	_, err := ask(ctx, at, http.MethodPut, path, body)
	return err
}

// ask makes a request of the admin API.
func ask(ctx context.Context, at *site, method, path, body string) ([]byte, error) {
	return peers.Ask(ctx, method, at.adminURL()+"/admin/v2/"+path, body)
}

// pulsarDriver works Longhaul and Pulsar, with the code of longhaul perf.
type pulsarDriver struct {
	*network
	namespace string
	// admin is the west's.
	admin *client.Client
}

func newPulsarDriver(r *rig, namespace string) *pulsarDriver {
	return &pulsarDriver{network: r.network, namespace: namespace, admin: client.New(r.west.adminURL())}
}

func (d *pulsarDriver) awaitStart(r *rig) error {
	return r.until("the brokers to start", func(ctx context.Context) error {
		_, eastErr := client.New(d.east.adminURL()).Topics(ctx, names.DefaultNamespace)
		_, westErr := d.admin.Topics(ctx, names.DefaultNamespace)
		return errors.Join(eastErr, westErr)
	})
}

func (d *pulsarDriver) options(at *site, topic string) perf.Options {
	return perf.Options{ServiceURL: at.serviceURL(), Topic: d.namespace + "/" + topic, Silence: patience, Timeout: patience}
}

// subscribe makes the west keep what arrives.
func (d *pulsarDriver) subscribe(r *rig, topics ...string) (err error) {
	for _, topic := range topics {
		options := d.options(d.west, topic)
		options.Duration = 1
		_, failure := perf.Consume(r.ctx, perf.ConsumeOptions{Options: options, Subscription: subscription})
		err = errors.Join(err, failure)
	}
	return err
}

func (d *pulsarDriver) publish(ctx context.Context, w *workload, first, end int64) error {
	options := d.options(d.east, w.topic)
	options.Count = end - first
	_, err := perf.Produce(ctx, perf.ProduceOptions{Options: options, Size: int(w.meanSize), Payload: func(n int64) []byte { return w.payload(first + n) }})
	return err
}

func (d *pulsarDriver) arrived(ctx context.Context, topic string) (int64, error) {
	answer, err := ask(ctx, d.west, http.MethodGet, "persistent/"+d.namespace+"/"+topic+"/internalStats", "")
	if err != nil {
		return 0, err
	}
	var stats struct{ NumberOfEntries int64 }
	err = json.Unmarshal(answer, &stats)
	return stats.NumberOfEntries, err
}

func (d *pulsarDriver) read(ctx context.Context, topic string, count int64, check func([]byte) error) error {
	options := d.options(d.west, topic)
	options.Count = count
	_, err := perf.Consume(ctx, perf.ConsumeOptions{Options: options, Subscription: subscription, Check: check})
	return err
}
