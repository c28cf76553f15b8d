//go:build clients

package clients

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	namespaceRoute = "/admin/v2/namespaces/{tenant}/{ns}/"
	topicRoute     = "/admin/v2/persistent/{tenant}/{ns}/{topic}/"
)

// beyondPulsarAdmin are the routes of Pulsar's API that cannot give PulsarAdmin a success.
var beyondPulsarAdmin = []string{
	// PulsarAdmin has no method for these.
	"GET /admin/v2/brokers/ready",
	"GET " + topicRoute + "backlog",
	"DELETE " + topicRoute + "schemaValidationEnforced",
	"DELETE " + namespaceRoute + "deduplicationSnapshotInterval",
	"DELETE " + namespaceRoute + "encryptionRequired",
	"GET " + namespaceRoute + "dropUncopied",
	"POST " + namespaceRoute + "dropUncopied",
	"DELETE " + namespaceRoute + "dropUncopied",
	"GET " + namespaceRoute + "placementGoal",
	"POST " + namespaceRoute + "placementGoal",
	"DELETE " + namespaceRoute + "placementGoal",
	"GET " + namespaceRoute + "allowedRegions",
	"POST " + namespaceRoute + "allowedRegions",
	"DELETE " + namespaceRoute + "allowedRegions",
	"GET " + namespaceRoute + "coldTo",
	"POST " + namespaceRoute + "coldTo",
	"DELETE " + namespaceRoute + "coldTo",
	"DELETE " + namespaceRoute + "isAllowAutoUpdateSchema",
	"DELETE " + namespaceRoute + "offloadPolicies",
	"DELETE " + namespaceRoute + "offloadThreshold",
	"DELETE " + namespaceRoute + "offloadThresholdInSeconds",
	"DELETE " + namespaceRoute + "schemaAutoUpdateCompatibilityStrategy",
	"DELETE " + namespaceRoute + "schemaCompatibilityStrategy",
	"DELETE " + namespaceRoute + "schemaValidationEnforced",
}

// endpointOf gives one name to the routes that share their code: those that differ
// in a topic's domain or a final slash, and PUT and POST of one policy.
func endpointOf(pattern string) string {
	method, route, _ := strings.Cut(pattern, " ")
	route = strings.TrimSuffix(strings.Replace(route, "/non-persistent/", "/persistent/", 1), "/{$}")
	isPolicy := slices.ContainsFunc(policy.Fields, func(f policy.Field) bool { return slices.Contains(f.Paths[:], path.Base(route)) })
	if method == http.MethodPut && isPolicy {
		method = http.MethodPost
	}
	return method + " " + route
}

// recorder stands between PulsarAdmin and a node, and notes which endpoints have
// answered with success. It passes bytes on unchanged: PulsarAdmin minds the case of headers.
type recorder struct {
	url, node string
	routes    *http.ServeMux
	answered  sync.Map
}

func startRecorder(t *testing.T, adminURL string) *recorder {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &recorder{url: "http://" + listener.Addr().String(), node: strings.TrimPrefix(adminURL, "http://"), routes: http.NewServeMux()}
	for _, pattern := range admin.Patterns() {
		r.routes.Handle(pattern, http.NotFoundHandler())
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.carry(client)
		}
	}()
	return r
}

func (r *recorder) carry(client net.Conn) {
	defer client.Close()
	node, err := net.Dial("tcp", r.node)
	if err != nil {
		return
	}
	defer node.Close()
	requests, responses := bufio.NewReader(io.TeeReader(client, node)), bufio.NewReader(io.TeeReader(node, client))
	for {
		request, err := http.ReadRequest(requests)
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, request.Body) // If it fails, so does the next read.
		response, err := http.ReadResponse(responses, request)
		if err != nil {
			return
		}
		if response.StatusCode < http.StatusMultipleChoices {
			_, pattern := r.routes.Handler(request)
			r.answered.Store(endpointOf(pattern), true)
		}
		_, _ = io.Copy(io.Discard, response.Body) // The same.
	}
}

func (r *recorder) requireEveryRoute(t *testing.T) {
	var missed []string
	for _, pattern := range admin.Patterns() {
		endpoint := endpointOf(pattern)
		_, answered := r.answered.Load(endpoint)
		pulsars := strings.Contains(pattern, " /admin/") || strings.Contains(pattern, " /lookup/")
		if pulsars && !answered && !slices.Contains(beyondPulsarAdmin, endpoint) {
			missed = append(missed, endpoint)
		}
	}
	slices.Sort(missed)
	if len(missed) > 0 {
		t.Errorf("PulsarAdmin never had a success from:\n%s", strings.Join(slices.Compact(missed), "\n"))
	}
}
