package netmap

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/pki"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// triangle is a, which reaches c by way of b. Their views are fixed.
type triangle struct {
	a, b, c  *Map
	to       *Node
	barred   atomic.Bool
	accepted chan *transport.Stream
}

func newTriangle(t *testing.T) *triangle {
	authority, err := pki.NewAuthority("test")
	require.NoError(t, err)
	var maps []*Map
	var nodes []*Node
	for _, name := range []string{"a", "b", "c"} {
		identity, err := authority.Issue(name, []string{"127.0.0.1"})
		require.NoError(t, err)
		endpoint, err := transport.Listen(transport.Options{Listen: "127.0.0.1:0", Identity: identity})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, endpoint.Close()) })
		options := Options{Self: name, Transport: endpoint, Full: func() bool { return false }}
		maps = append(maps, &Map{options: options, pool: transport.NewPool(endpoint), peers: map[string]*peer{}})
		nodes = append(nodes, &Node{Member: Member{Name: name, Region: name, PeerAddress: endpoint.Addr().String()}})
	}
	for i, m := range maps {
		m.view.Store(&View{Self: nodes[i], Nodes: nodes})
		for _, n := range nodes {
			m.peers[n.Name] = &peer{}
			m.peers[n.Name].track(false)
		}
	}
	tr := &triangle{a: maps[0], b: maps[1], c: maps[2], to: nodes[2].By(NewRoute("t/ns", &nodes[1].Member)), accepted: make(chan *transport.Stream, 1)}
	tr.b.ServeForwarding(func(namespace string) bool { return namespace == "t/ns" && !tr.barred.Load() })
	tr.c.options.Transport.Register("test", transport.Service{Accept: func(stream *transport.Stream) { tr.accepted <- stream }})
	return tr
}

func (tr *triangle) open(t *testing.T) (near, far *transport.Stream) {
	near, err := tr.a.Open(t.Context(), tr.to, "test", transport.Live, false)
	require.NoError(t, err)
	return near, <-tr.accepted
}

func ending(t *testing.T, stream *transport.Stream) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := stream.Recv(ctx)
	return err
}

func TestForwarding(t *testing.T) {
	tr := newTriangle(t)

	t.Run("messages keep their order up to the end, and the caller is known", func(t *testing.T) {
		near, far := tr.open(t)
		require.Equal(t, "a", tr.c.Caller(far).Name)
		require.Equal(t, "b", tr.c.Caller(far).Via().Name)
		for i := range uint64(2000) {
			require.NoError(t, far.Queue(nil, binary.BigEndian.AppendUint64(nil, i), padding[:i]))
		}
		far.Close(nil)
		for i := range uint64(2000) {
			m, err := near.Recv(t.Context())
			require.NoError(t, err)
			require.Equal(t, []uint64{i, 8 + i}, []uint64{binary.BigEndian.Uint64(m.Data), uint64(len(m.Data))})
			m.Release()
		}
		require.ErrorIs(t, ending(t, near), io.EOF)
	})

	t.Run("errors keep their codes", func(t *testing.T) {
		near, far := tr.open(t)
		refusal := &transport.Error{Code: transport.CodeService + 3, Text: "no"}
		far.Close(refusal)
		require.Equal(t, refusal, ending(t, near))
		_, err := tr.a.Call(t.Context(), tr.to, "unknown", transport.Control)
		remote, _ := errors.AsType[*transport.Error](err)
		require.Equal(t, transport.CodeNoService, remote.Code)
	})

	t.Run("a receiver that stalls holds the sender back", func(t *testing.T) {
		near, far := tr.open(t)
		defer far.Close(context.Canceled)
		message := make([]byte, 4<<20)
		for sent := 0; ; sent += len(message) {
			require.Less(t, sent, 160<<20, "more than a stream's pipeline on each of the two legs")
			ctx, cancel := context.WithTimeout(t.Context(), 200*ms)
			err := near.Send(ctx, message)
			if cancel(); err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				return
			}
		}
	})

	t.Run("a region that is not allowed refuses", func(t *testing.T) {
		near, far := tr.open(t)
		tr.barred.Store(true)
		defer tr.barred.Store(false)
		require.NoError(t, far.Send(t.Context(), []byte("entry")))
		require.ErrorContains(t, ending(t, near), "not allowed in region b")
		_, err := tr.a.Call(t.Context(), tr.to, "test", transport.Control)
		require.ErrorContains(t, err, "not allowed in region b")
		require.Empty(t, tr.accepted)
	})

	t.Run("silence on the far leg ends the near one", func(t *testing.T) {
		near, _ := tr.open(t)
		tr.b.peers["c"].silence(ErrSilent)
		require.ErrorContains(t, ending(t, near), ErrSilent.Error())
	})

	t.Run("a route that is given up ends what is on it", func(t *testing.T) {
		ctx, cancel := tr.a.WhileRouted(t.Context(), tr.to)
		defer cancel()
		require.True(t, tr.to.Route.InUse())
		tr.to.Route.GiveUp()
		<-ctx.Done()
		require.ErrorIs(t, context.Cause(ctx), ErrRerouted)
		require.Eventually(t, func() bool { return !tr.to.Route.InUse() }, time.Minute, ms)
	})
}
