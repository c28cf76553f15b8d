package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	pairingTimeout = 30 * time.Second
	// The pause after a failure doubles from firstRepair to lastRepair.
	firstRepair = 250 * time.Millisecond
	lastRepair  = 10 * time.Second
	// pairingRest keeps a stream of changes from causing a search each.
	pairingRest = 100 * time.Millisecond
)

// Pairing turns Pulsar's records of clusters into links. It does what an operator
// would: it gets an invitation from the other cluster's admin API and accepts it, and
// again whenever a route needs a namespace that the link does not reach. Every broker
// runs one, since pairing twice does no harm.
type Pairing struct {
	Catalog *catalog.Catalog
	Links   *link.Manager
}

// Run pairs until the context ends.
func (p Pairing) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	raise := func() { alarm.Wake(changed) }
	defer p.Catalog.WatchClusterRecords(raise)()
	defer p.Catalog.WatchPolicies(raise)()
	// Each cluster has its own goroutine, so one that hangs delays no other.
	var workers sync.WaitGroup
	defer workers.Wait()
	wakes := map[string]chan struct{}{}
	for {
		records := p.Catalog.ClusterRecords()
		delete(records, p.Catalog.Cluster())
		for cluster := range records {
			if wakes[cluster] == nil {
				wake := make(chan struct{}, 1)
				wakes[cluster] = wake
				workers.Go(func() { p.keep(ctx, cluster, wake) })
			}
		}
		for cluster, wake := range wakes {
			if _, ok := records[cluster]; !ok {
				close(wake)
				delete(wakes, cluster)
			} else if len(wake) == 0 {
				wake <- struct{}{}
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// keep looks after one cluster's record, until wake is closed.
func (p Pairing) keep(ctx context.Context, cluster string, wake <-chan struct{}) {
	var retry <-chan time.Time
	for delay := firstRepair; ; {
		select {
		case _, open := <-wake:
			if !open {
				return
			}
		case <-retry:
		case <-ctx.Done():
			return
		}
		if p.attend(ctx, cluster) {
			retry, delay = nil, firstRepair
		} else {
			retry, delay = time.After(delay), min(2*delay, lastRepair)
		}
		alarm.Sleep(ctx, pairingRest)
	}
}

// attend pairs if need be, notes the outcome in the record, and reports whether all is well.
func (p Pairing) attend(ctx context.Context, cluster string) bool {
	record, ok := p.Catalog.ClusterRecords()[cluster]
	if !ok {
		return true
	}
	waiting := ""
	if err := p.pair(ctx, cluster, record); err != nil {
		waiting = fmt.Sprintf("%.1000s", err)
	}
	// Brokers may fail in different words, and must not keep overwriting each other.
	paired := record.Paired || slices.Contains(p.Links.Clusters(), cluster)
	if paired == record.Paired && (waiting == record.Waiting || waiting != "" && record.Waiting != "" && time.Since(record.Noted) < lastRepair) {
		return waiting == ""
	}
	err := p.Catalog.EditClusterRecord(ctx, cluster, func(now *catalog.ClusterRecord, exists bool) error {
		if !exists || !reflect.DeepEqual(now.Data, record.Data) {
			return errors.New("the record has changed")
		} else if now.Waiting == "" {
			now.Since = time.Now()
		}
		now.Paired, now.Waiting, now.Noted = paired, waiting, time.Now()
		return nil
	})
	return err == nil && waiting == ""
}

func (p Pairing) pair(ctx context.Context, cluster string, record catalog.ClusterRecord) error {
	linked := slices.Contains(p.Links.Clusters(), cluster)
	var needed []names.Namespace
	for _, ns := range p.Catalog.Namespaces("") {
		if !slices.Contains(p.Links.Granted(ns), cluster) && slices.Contains(p.Catalog.Partners(ns), cluster) {
			needed = append(needed, ns)
		}
	}
	data, err := parseClusterData(record.Data)
	switch {
	case err != nil:
		return err
	case len(needed) == 0 && (linked || record.Paired || data.AdminURL+data.AdminURLTLS == ""):
		return nil
	case record.Paired && !linked:
		return errors.New("its link was removed; updating the record pairs again")
	case len(needed) == 0:
		// An invitation must grant something, and this namespace is never copied.
		needed = append(needed, names.SystemNamespace)
	}
	api, err := data.client()
	if err != nil {
		return err
	}
	defer api.Close()
	ctx, cancel := context.WithTimeout(ctx, pairingTimeout)
	defer cancel()
	switch status, err := api.Status(ctx); {
	case client.HasStatus(err, http.StatusUnauthorized) || client.HasStatus(err, http.StatusForbidden):
		return fmt.Errorf("the record needs the credentials of a superuser there: %w", err)
	case err != nil:
		return err
	case status.Cluster != cluster:
		return fmt.Errorf("its service URL leads to a cluster named %.80q", status.Cluster)
	}
	return p.exchangeInvitation(ctx, api, needed[:min(len(needed), link.MaxGranted)])
}

// exchangeInvitation links over whichever side's peer port the other can reach.
func (p Pairing) exchangeInvitation(ctx context.Context, api *client.Client, namespaces []names.Namespace) error {
	texts := make([]string, len(namespaces))
	for i, ns := range namespaces {
		texts[i] = string(ns)
	}
	invitation, err := api.Invite(ctx, texts)
	if err == nil {
		_, err = p.Links.Accept(ctx, invitation)
	}
	if !errors.Is(err, link.ErrUnreachable) {
		return err
	}
	invitation, reverse := p.Links.Invite(ctx, namespaces)
	if reverse == nil {
		if _, reverse = api.Accept(ctx, invitation); reverse == nil {
			return nil
		}
	}
	return fmt.Errorf("%w; the other way round: %w", err, reverse)
}

// Conditions names the records that wait for their link.
func (p Pairing) Conditions() (conditions []health.Condition) {
	for cluster, record := range p.Catalog.ClusterRecords() {
		if record.Waiting != "" {
			conditions = append(conditions, health.Condition{
				Code: health.ClusterUnpaired, Severity: health.Warning, Subject: cluster, Since: record.Since,
				Problem: fmt.Sprintf("cluster %s has a record, but pairing with it fails: %s", cluster, record.Waiting),
				Advice:  "Correct or delete the record, or pair with `longhaul link invite`. Pairing is retried by itself.",
			})
		}
	}
	return conditions
}

// client returns a client of the admin API that a record describes.
func (d clusterData) client() (*client.Client, error) {
	address := cmp.Or(d.AdminURL, d.AdminURLTLS)
	if d.UseTLS {
		address = d.AdminURLTLS
	}
	if address == "" {
		return nil, errors.New("the record has no serviceUrl, or has brokerClientTlsEnabled and no serviceUrlTls")
	}
	var given struct{ Token, UserID, Password, TLSCertFile, TLSKeyFile string }
	text := strings.TrimSpace(d.Parameters)
	isJSON := json.Unmarshal([]byte(text), &given) == nil
	var credentials client.Credentials
	switch plugin := strings.ToLower(d.Plugin[strings.LastIndexByte(d.Plugin, '.')+1:]); strings.TrimPrefix(plugin, "authentication") {
	case "", "disabled":
	case "token":
		if strings.HasPrefix(text, "file:") {
			return nil, errors.New("authenticationParameters names a file; give the token itself, as token:TOKEN")
		}
		credentials.Method, text = auth.Token, cmp.Or(given.Token, strings.TrimPrefix(text, "token:"))
	case "basic":
		if credentials.Method = auth.Basic; isJSON {
			text = given.UserID + ":" + given.Password
		}
	case "tls":
		for pair := range strings.SplitSeq(text, ",") {
			if key, value, _ := strings.Cut(strings.TrimSpace(pair), ":"); key == "tlsCertFile" {
				given.TLSCertFile = value
			} else if key == "tlsKeyFile" {
				given.TLSKeyFile = value
			}
		}
	default:
		return nil, fmt.Errorf("authenticationPlugin %.120q is not AuthenticationToken, AuthenticationBasic or AuthenticationTls", d.Plugin)
	}
	credentials.Secret = func() (string, error) { return text, nil }
	var err error
	if credentials.TLS, err = auth.ClientTLS(d.TrustFile, cmp.Or(given.TLSCertFile, d.CertFile), cmp.Or(given.TLSKeyFile, d.KeyFile)); err != nil {
		return nil, fmt.Errorf("a TLS file that the record names cannot be used: %w", errors.Unwrap(err))
	}
	return client.NewWith(address, credentials), nil
}
