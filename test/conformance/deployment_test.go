//go:build conformance && linux

package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

// mode is a kind of deployment.
type mode string

const (
	standalone mode = "standalone"
	stretched  mode = "stretched"

	clientRegion = "west"
	ownerRegion  = "east"
)

// call is one step of setting a deployment up.
type call struct{ method, path, body string }

// limits are where the tests' own Pulsar differs from Longhaul's defaults.
var limits = []call{
	{"POST", "brokers/configuration/maxMessageSize/1048576", ""},
	{"POST", "brokers/configuration/maxUnackedMessagesPerConsumer/50000", ""},
	{"POST", "brokers/configuration/brokerDeleteInactiveTopicsEnabled/true", ""},
}

var rights = []call{
	{"POST", "tenants/public", `{"adminRoles": ["anonymous"], "allowedClusters": ["standalone"]}`},
	{"POST", "namespaces/public/default/permissions/anonymous", `["produce", "consume"]`},
	{"PUT", "tenants/private", `{"allowedClusters": ["standalone"]}`},
	{"PUT", "namespaces/private/auth", ""},
	{"POST", "namespaces/private/auth/permissions/token-principal", `["produce", "consume"]`},
}

// deployment is what answers on the ports that the tests dial.
type deployment struct {
	dir string
	api api
	// alive fails if a node has ended.
	alive func() error
	stops []func()
	// network is nil for a standalone node.
	network *wan.Network
	// asNew is the settings that it had before any test.
	asNew string
}

func (d *deployment) start(j job) (err error) {
	if err := errors.Join(os.RemoveAll(d.dir), os.MkdirAll(filepath.Join(d.dir, "logs"), 0o700)); err != nil {
		return err
	}
	setUp := slices.Concat(limits, rights)
	if j.Mode == standalone {
		err = d.startStandalone(j)
	} else {
		setUp = append(slices.Clone(limits), call{"POST", "brokers/configuration/ownerRegions/" + ownerRegion, ""})
		err = d.startStretched(j)
	}
	if err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	for _, c := range setUp {
		if _, err := d.api.call(c.method, v2+c.path, c.body); err != nil {
			return fmt.Errorf("set the server up: %w", err)
		}
	}
	d.asNew, err = d.api.settings()
	return err
}

func (d *deployment) startStandalone(j job) error {
	fixture := j.Suite.fixture
	token, err := os.ReadFile(fixture("tokens/admin-token"))
	if err != nil {
		return err
	}
	d.api = api{token: strings.TrimSpace(string(token))}
	log, err := os.Create(filepath.Join(d.dir, "logs", "standalone.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(j.Binary, "standalone", "--json", "--data-dir", filepath.Join(d.dir, "data"), "--advertise", "localhost",
		"--tls-listen", "127.0.0.1:6651", "--https-listen", "127.0.0.1:8443",
		"--tls-cert", fixture("certs/broker-cert.pem"), "--tls-key", fixture("certs/broker-key.pem"), "--tls-client-ca", fixture("certs/cacert.pem"),
		"--jwt-secret", fixture("tokens/secret.key"), "--htpasswd", fixture("conf/.htpasswd"),
		"--anonymous-role", "anonymous", "--superusers", "admin,superUser,localhost")
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	_, unready := bufio.NewReader(stdout).ReadString('\n')
	running, ended := context.WithCancelCause(context.Background())
	go func() { ended(errors.Join(errors.New("the server ended"), cmd.Wait())) }()
	d.alive = func() error { return context.Cause(running) }
	d.stops = append(d.stops, func() {
		_ = cmd.Process.Kill() // It fails if the server has ended already.
		<-running.Done()
	})
	return unready
}

// startStretched runs the stretched demo, under the cluster name that the tests
// expect. Its western broker takes clients on Pulsar's port, and Pulsar's HTTP port
// leads to that broker too.
func (d *deployment) startStretched(j job) error {
	cluster, err := demo.Start(context.Background(), demo.Options{Binary: j.Binary, DataDir: d.dir, NodeFlags: []string{"--cluster=standalone"}, Mode: demo.Stretched{Nodes: []demo.NodeSpec{
		{Region: ownerRegion},
		{Region: "central"},
		{Region: clientRegion, Flags: []string{"--listen=127.0.0.1:6650", "--advertise=localhost"}},
	}}})
	if err != nil {
		return err
	}
	d.stops = append(d.stops, func() {
		for _, node := range cluster.Nodes() {
			_ = cluster.Kill(node.Name) // An orderly end would only take longer.
		}
		cluster.Close()
	})
	d.network = cluster.Network()
	d.alive = func() error {
		for _, node := range cluster.Nodes() {
			if node.State() != demo.Running {
				return fmt.Errorf("node %s ended", node.Name)
			}
		}
		return nil
	}
	west, err := url.Parse(cluster.Node(clientRegion).AdminURL)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err != nil {
		return err
	}
	front := &http.Server{Handler: httputil.NewSingleHostReverseProxy(west)}
	go func() { _ = front.Serve(listener) }() // It ends with Close.
	d.stops = append(d.stops, func() { _ = front.Close() })
	return nil
}

// distances are the demo's round trips.
var distances = map[[2]string]time.Duration{
	{"east", "central"}: 30 * time.Millisecond, {"central", "west"}: 40 * time.Millisecond, {"east", "west"}: 60 * time.Millisecond,
}

// spaceFor sets the distances between regions for a test.
func (d *deployment) spaceFor(test string) (err error) {
	for regions, roundTrip := range distances {
		if nearby[test] != "" {
			roundTrip = shortRoundTrip
		}
		err = errors.Join(err, d.network.SetRoundTrip(regions[0], regions[1], roundTrip))
	}
	return err
}

func (d *deployment) stop() {
	for _, stop := range slices.Backward(d.stops) {
		stop()
	}
	httpClient.CloseIdleConnections()
}

// reset deletes all topics, and reports whether the deployment is then as new.
func (d *deployment) reset() bool {
	if d.api.deleteTopics() != nil {
		return false
	}
	settings, err := d.api.settings()
	return err == nil && settings == d.asNew
}

func (d *deployment) log() string {
	var all strings.Builder
	files, _ := filepath.Glob(filepath.Join(d.dir, "logs", "*.log")) // The pattern is valid.
	for _, file := range files {
		if text, err := os.ReadFile(file); err == nil {
			fmt.Fprintf(&all, "%s:\n%s", filepath.Base(file), tail(string(text), 64<<10))
		}
	}
	return all.String()
}
