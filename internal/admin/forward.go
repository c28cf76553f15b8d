package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A request goes to another node over the peer transport, with the caller's role
// and without its credentials. A redirect would not do: clients drop credentials
// on the way, and may not be able to reach the owner.
//
//	request  version identity method uri header body
//	reply    status header body
//	header   count (name value)...
const peerVersion = 1

// peer is an http.RoundTripper to another node, for the caller in the request's context.
type peer struct {
	server *server
	node   string
}

// peer returns a client of another node, which acts for the caller in its context.
func (s *server) peer(node string) *client.Client { return client.Through(node, peer{s, node}) }

// RoundTrip implements http.RoundTripper.
func (p peer) RoundTrip(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	a, err := p.ask(r, body)
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: a.status, Header: a.header, Body: io.NopCloser(&a.body), Request: r}, nil
}

func (p peer) ask(r *http.Request, body []byte) (*answer, error) {
	b := callerOf(r.Context()).Append(varint.Append(nil, peerVersion))
	b = varint.AppendBlob(varint.AppendBlob(b, r.Method), r.URL.RequestURI())
	b = appendHeader(b, http.Header{"Content-Type": r.Header["Content-Type"], "Accept": r.Header["Accept"]})
	reply, err := p.server.CallPeer(r.Context(), p.node, varint.AppendBlob(b, body))
	if err != nil {
		return nil, err
	}
	d := &varint.Decoder{Rest: reply}
	a := &answer{status: int(d.Number()), header: readHeader(d), body: *bytes.NewBuffer(d.Blob())}
	return a, d.Err
}

// ServePeer answers a request that another node of the cluster has passed on.
func (h *Handler) ServePeer(ctx context.Context, request []byte) ([]byte, error) {
	d := &varint.Decoder{Rest: request}
	if version := d.Number(); version != peerVersion {
		return nil, fmt.Errorf("a request was passed on in version %d, and this node reads version %d", version, peerVersion)
	}
	id, method, uri, header, body := auth.ReadIdentity(d), d.Blob(), d.Blob(), readHeader(d), d.Blob()
	ctx = context.WithValue(ctx, callerKey{}, caller{Identity: id, forwarded: true})
	r, err := http.NewRequestWithContext(ctx, string(method), string(uri), bytes.NewReader(body))
	if err := errors.Join(d.Err, err); err != nil {
		return nil, err
	}
	r.Header = header
	a := &answer{header: http.Header{}}
	h.ServeHTTP(a, r)
	return varint.AppendBlob(appendHeader(varint.Append(nil, uint64(cmp.Or(a.status, http.StatusOK))), a.header), a.body.Bytes()), nil
}

// answer is a response in memory. It is an http.ResponseWriter.
type answer struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func (a *answer) Header() http.Header         { return a.header }
func (a *answer) WriteHeader(status int)      { a.status = cmp.Or(a.status, status) }
func (a *answer) Write(p []byte) (int, error) { return a.body.Write(p) }

func (a *answer) writeTo(w http.ResponseWriter) {
	maps.Copy(w.Header(), a.header)
	w.WriteHeader(a.status)
	_, _ = a.body.WriteTo(w) // fails only if the caller has left
}

func appendHeader(b []byte, header http.Header) []byte {
	var count uint64
	var fields []byte
	for name, values := range header {
		for _, value := range values {
			count, fields = count+1, varint.AppendBlob(varint.AppendBlob(fields, name), value)
		}
	}
	return append(varint.Append(b, count), fields...)
}

// readHeader keeps the case of names, which a message's properties need.
func readHeader(d *varint.Decoder) http.Header {
	header := http.Header{}
	for range d.Count() {
		name := string(d.Blob())
		header[name] = append(header[name], string(d.Blob()))
	}
	return header
}

// answerOrForward runs an endpoint, and passes the request on if its topic is
// another broker's. While that one has just lost the topic or has gone, it starts
// again. A request is passed on only once, so it cannot go round in circles.
func (s *server) answerOrForward(r *http.Request, e endpoint, body []byte) (any, error) {
	for giveUp := time.Now().Add(briefTimeout); ; {
		r.Body = io.NopCloser(bytes.NewReader(body))
		reply, err := e(r)
		moved, ok := errors.AsType[*topic.MovedError](err)
		if !ok {
			return reply, err
		}
		if callerOf(r.Context()).forwarded {
			return nil, refuse(errUnavailable, "%v", moved)
		}
		a, err := peer{s, moved.To.Node}.ask(r, body)
		again := err == nil && a.status == http.StatusServiceUnavailable || errors.Is(err, netmap.ErrNotSent) || err != nil && r.Method == http.MethodGet
		switch {
		case again && time.Now().Before(giveUp) && pause(r.Context()):
		case err != nil:
			return nil, refuse(errUnavailable, "%v, which does not answer: %v", moved, err)
		default:
			return a, nil
		}
	}
}
