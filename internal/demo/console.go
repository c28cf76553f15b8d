package demo

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/console"
)

const (
	// consolePort is tried first, so that a browser's tab outlives a run.
	consolePort = 8484
	statePath   = "/longhaul/demo/v1/state"
	sessionPath = "/longhaul/v1/session"
	// clusterPrefix and a name lead to one cluster of a demo that has several.
	clusterPrefix = "/clusters/"
)

// consoleActions are those that the console has buttons for.
var consoleActions = []Action{ActionCut, ActionHeal, ActionDelay, ActionKill, ActionStart}

// ServeConsole serves the web console until stop is called. The demo serves it
// itself, and passes calls of the REST API to a node that runs, so that the
// console outlives any region. It refuses other sites as a node does.
func (d *Demo) ServeConsole() (address string, stop func(), err error) {
	listener, err := net.Listen("tcp", loopback(consolePort))
	if err != nil {
		if listener, err = net.Listen("tcp", loopback(0)); err != nil {
			return "", nil, fmt.Errorf("open the console's port: %w", err)
		}
	}
	transport := &http.Transport{IdleConnTimeout: time.Minute}
	mux := http.NewServeMux()
	mux.Handle("/", (&window{demo: d, transport: transport}).handler())
	if !d.isOneCluster() {
		for _, cluster := range d.Regions() {
			w := &window{demo: d, transport: transport, cluster: cluster}
			mux.Handle(clusterPrefix+cluster+"/", http.StripPrefix(clusterPrefix+cluster, w.handler()))
		}
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // Serve ends with Close.
	return "http://" + listener.Addr().String() + console.Path, func() {
		_ = server.Close()
		transport.CloseIdleConnections()
	}, nil
}

func (d *Demo) isOneCluster() bool {
	_, ok := d.Mode().(Stretched)
	return ok
}

// window is the console of one cluster or, if cluster is empty, of any node that runs.
type window struct {
	demo      *Demo
	transport http.RoundTripper
	cluster   string
	// last is asked for as long as it will do, because each node has its own history.
	last atomic.Pointer[Node]
}

func (c *window) handler() http.Handler {
	api := http.NewServeMux()
	api.HandleFunc("GET "+statePath, c.state)
	api.HandleFunc("POST "+controlPath, c.command)
	api.HandleFunc("/", c.pass)
	pages := console.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Longhaul-Demo", c.demo.Mode().Name())
		if err := admin.AdmitLocally(r); err != nil {
			refuse(w, http.StatusForbidden, "%v", err)
		} else {
			api.ServeHTTP(w, r)
		}
	}), admin.AdmitLocally)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A page must stay with one cluster, or its buttons would act on another than it shows.
		if r.URL.Path == console.Path && c.cluster == "" && !c.demo.isOneCluster() && admin.AdmitLocally(console.AsOwn(r)) == nil {
			cluster := c.demo.Regions()[0]
			if n := c.node(); n != nil {
				cluster = n.Region
			}
			http.Redirect(w, r, clusterPrefix+cluster+console.Path, http.StatusFound)
			return
		}
		pages.ServeHTTP(w, r)
	})
}

// node picks one that runs, and if it can one that is not cut off from most regions.
func (c *window) node() *Node {
	running := slices.DeleteFunc(c.demo.Nodes(), func(n *Node) bool {
		return n.State() != Running || c.cluster != "" && n.Region != c.cluster
	})
	if connected := slices.DeleteFunc(slices.Clone(running), c.demo.isCutOff); len(connected) > 0 {
		running = connected
	}
	if len(running) == 0 {
		return nil
	}
	n := running[max(0, slices.Index(running, c.last.Load()))]
	c.last.Store(n)
	return n
}

func (d *Demo) isCutOff(n *Node) bool {
	regions := d.Regions()
	reached := slices.DeleteFunc(slices.Clone(regions), func(to string) bool { return to != n.Region && d.isCut(n.Region, to) })
	return d.isOneCluster() && 2*len(reached) <= len(regions)
}

func (d *Demo) isCut(a, b string) bool { return d.network.Path(a, b).Cut || d.network.Path(b, a).Cut }

func (c *window) pass(w http.ResponseWriter, r *http.Request) {
	n := c.node()
	switch {
	case n == nil && r.URL.Path == sessionPath:
		// The frame has the buttons that start a region.
		reply(w, http.StatusOK, map[string]any{"admitted": true, "superuser": true, "cluster": c.cluster})
	case n == nil:
		refuse(w, http.StatusServiceUnavailable, "no node of this cluster is running; start one")
	default:
		proxy := httputil.ReverseProxy{
			Transport: c.transport,
			ErrorLog:  slog.NewLogLogger(c.demo.options.Logger.Handler(), slog.LevelDebug),
			Rewrite: func(p *httputil.ProxyRequest) {
				p.SetURL(&url.URL{Scheme: "http", Host: strings.TrimPrefix(n.AdminURL, "http://")})
				p.Out.Header.Del("Origin") // It was checked here, and is not the node's.
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				refuse(w, http.StatusBadGateway, "node %s does not answer: %v", n.Name, err)
			},
		}
		proxy.ServeHTTP(w, r)
	}
}

func (c *window) command(w http.ResponseWriter, r *http.Request) {
	var command Command
	if err := json.NewDecoder(io.LimitReader(r.Body, maxCommand)).Decode(&command); err != nil {
		refuse(w, http.StatusBadRequest, "malformed command: %v", err)
	} else if !slices.Contains(consoleActions, command.Action) {
		refuse(w, http.StatusBadRequest, "the console takes the actions %v, not %.40q", consoleActions, command.Action)
	} else if err := c.demo.execute(r.Context(), command); err != nil {
		refuse(w, http.StatusUnprocessableEntity, "%v", err)
	} else {
		c.demo.options.Logger.Info(string(command.Action), "targets", command.Targets)
		w.WriteHeader(http.StatusNoContent)
	}
}

// state tells what has been done to the demo, which its nodes can only guess.
func (c *window) state(w http.ResponseWriter, _ *http.Request) {
	type region struct {
		Name    string `json:"name"`
		Nodes   int    `json:"nodes"`
		Running int    `json:"running"`
	}
	type path struct {
		Regions [2]string `json:"regions"`
		Cut     bool      `json:"cut"`
		Delayed bool      `json:"delayed"`
	}
	d, regions, paths := c.demo, []region{}, []path{}
	_, hub := d.Mode().(Hub)
	all := d.Regions()
	for i, a := range all {
		nodes := slices.DeleteFunc(d.NodesIn(a), func(n *Node) bool { return n.State() == Removed })
		running := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.State() != Running })
		regions = append(regions, region{a, len(nodes), len(running)})
		for _, b := range all[i+1:] {
			if !hub || i == 0 {
				paths = append(paths, path{[2]string{a, b}, d.isCut(a, b), d.network.Path(a, b).Degraded})
			}
		}
	}
	reply(w, http.StatusOK, map[string]any{"cluster": c.cluster, "regions": regions, "paths": paths})
}

func refuse(w http.ResponseWriter, status int, format string, args ...any) {
	reply(w, status, client.Error{Reason: fmt.Sprintf(format, args...)})
}

func reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The browser may have gone.
}
