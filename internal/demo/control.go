package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/internal/wan"
)

const (
	controlFile = "control.json"
	controlPath = "/longhaul/demo/v1/commands"
	maxCommand  = 16 << 10
)

// ErrNotRunning says that no demo takes commands in a data directory.
var ErrNotRunning = errors.New("no demo is running")

// Action is what a Command does: the method of Demo with the same name.
type Action string

// The actions that another process can ask for.
const (
	ActionCut     Action = "cut"
	ActionHeal    Action = "heal"
	ActionLimit   Action = "limit"
	ActionKill    Action = "kill"
	ActionStart   Action = "start"
	ActionDelay   Action = "delay"
	ActionAdd     Action = "add"
	ActionStarve  Action = "starve"
	ActionRelieve Action = "relieve"
	// ActionURL changes nothing, and answers with the first node of its target.
	ActionURL Action = "url"
)

// Command asks a running demo to do something.
type Command struct {
	Action    Action        `json:"action"`
	Targets   []string      `json:"targets"` // two regions, or one region or node; a cut of one is from all others, and a heal of none is of all
	Rate      wan.Rate      `json:"bits_per_second,omitempty"`
	RoundTrip time.Duration `json:"round_trip_ns,omitempty"`
	Share     float64       `json:"cpu_share,omitempty"`
}

// Outcome is a Command that was carried out and, for ActionAdd and ActionURL, the node.
type Outcome struct {
	Command
	Node       string `json:"node,omitempty"`
	ServiceURL string `json:"service_url,omitempty"`
	AdminURL   string `json:"admin_url,omitempty"`
}

// contact is the content of controlFile. The control socket is TCP on loopback
// because a Unix socket's path is limited to about 100 bytes, and a data
// directory's is not. The token keeps it to those who can read the directory.
type contact struct {
	Port  int    `json:"port"`
	Token string `json:"token"`
}

// Serve takes commands from Send until stop is called.
func (d *Demo) Serve() (stop func(), err error) {
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		return nil, fmt.Errorf("open the control socket: %w", err)
	}
	own := contact{Port: listener.Addr().(*net.TCPAddr).Port, Token: rand.Text()}
	path := filepath.Join(d.DataDir(), controlFile)
	if err := writeJSON(path, own); err != nil {
		_ = listener.Close()
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+controlPath, func(w http.ResponseWriter, r *http.Request) {
		var command Command
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+own.Token)) != 1 {
			http.Error(w, "wrong token", http.StatusUnauthorized)
		} else if err := json.NewDecoder(io.LimitReader(r.Body, maxCommand)).Decode(&command); err != nil {
			http.Error(w, "malformed command: "+err.Error(), http.StatusUnprocessableEntity)
		} else if outcome, err := d.answer(r.Context(), command); err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		} else {
			d.options.Logger.Info(string(command.Action), "targets", command.Targets)
			_ = json.NewEncoder(w).Encode(outcome) // The sender may have gone.
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // Serve ends with Close.
	return func() {
		_ = os.Remove(path) // One that is left behind leads nowhere.
		_ = server.Close()
	}, nil
}

func (d *Demo) answer(ctx context.Context, c Command) (Outcome, error) {
	if c.Action == ActionURL && len(c.Targets) == 1 {
		nodes, err := d.find(c.Targets[0])
		if err != nil {
			return Outcome{}, err
		}
		return Outcome{c, nodes[0].Name, nodes[0].ServiceURL, nodes[0].AdminURL}, nil
	}
	if c.Action != ActionAdd || len(c.Targets) != 1 {
		return Outcome{Command: c}, d.execute(ctx, c)
	}
	n, err := d.Add(ctx, c.Targets[0])
	if err != nil {
		return Outcome{}, err
	}
	return Outcome{c, n.Name, n.ServiceURL, n.AdminURL}, nil
}

func (d *Demo) execute(ctx context.Context, c Command) error {
	switch t := c.Targets; {
	case c.Action == ActionCut && len(t) == 2:
		return d.Cut(t[0], t[1])
	case c.Action == ActionHeal && len(t) == 2:
		return d.Heal(t[0], t[1])
	case c.Action == ActionCut && len(t) == 1:
		return d.Isolate(t[0])
	case c.Action == ActionHeal && len(t) == 1:
		return d.Reconnect(t[0])
	case c.Action == ActionHeal && len(t) == 0:
		return errors.Join(each(d.Regions(), d.Reconnect), each(d.Nodes(), func(n *Node) error { n.relieve(); return nil }))
	case c.Action == ActionDelay && len(t) == 2:
		return d.Delay(t[0], t[1], c.RoundTrip)
	case c.Action == ActionStarve && len(t) == 1:
		return d.Starve(t[0], c.Share)
	case c.Action == ActionRelieve && len(t) == 1:
		return d.Relieve(t[0])
	case c.Action == ActionLimit && len(t) == 2:
		return d.Limit(t[0], t[1], c.Rate)
	case c.Action == ActionKill && len(t) == 1:
		return d.Kill(t[0])
	case c.Action == ActionStart && len(t) == 1:
		return d.Start(ctx, t[0])
	}
	return fmt.Errorf("the demo has no action %q with %d targets", c.Action, len(c.Targets))
}

// Send has the demo that runs in dataDir carry out a command, and waits until it has.
func Send(ctx context.Context, dataDir string, command Command) (outcome Outcome, _ error) {
	notRunning := fmt.Errorf("%w in %s", ErrNotRunning, dataDir)
	path := filepath.Join(dataDir, controlFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return outcome, notRunning
	} else if err != nil {
		return outcome, err
	}
	var to contact
	if err := json.Unmarshal(data, &to); err != nil {
		return outcome, fmt.Errorf("%s is damaged: %w", path, err)
	}
	body, err := json.Marshal(command)
	if err != nil {
		return outcome, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout+10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+loopback(to.Port)+controlPath, bytes.NewReader(body))
	if err != nil {
		return outcome, err
	}
	request.Header.Set("Authorization", "Bearer "+to.Token)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return outcome, notRunning
	} else if err != nil {
		return outcome, fmt.Errorf("reach the demo in %s: %w", dataDir, err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		if json.NewDecoder(io.LimitReader(response.Body, maxCommand)).Decode(&outcome) == nil && outcome.Action == command.Action {
			return outcome, nil
		}
	case http.StatusUnprocessableEntity:
		reason, err := io.ReadAll(io.LimitReader(response.Body, maxCommand))
		return outcome, errors.Join(errors.New(strings.TrimSpace(string(reason))), err)
	}
	return outcome, notRunning // Something else has the port of a demo that was killed.
}
