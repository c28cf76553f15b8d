package shadow

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// emptyHost is a topic without entries.
type emptyHost struct {
	subscription.Host
	rules policy.Effective
}

func (*emptyHost) Bounds() (start, end uint64) { return 0, 0 }
func (h *emptyHost) Policy() *policy.Effective { return &h.rules }
func (*emptyHost) Terminated() bool            { return false }
func (*emptyHost) Changed()                    {}

// holder is a consumer that does something when it is probed.
type holder struct {
	subscription.Sink
	probed func()
}

func (h *holder) Probe(context.Context) { h.probed() }

func TestAConsumerIsNotKeptOutByItsOwnEarlierRequest(t *testing.T) {
	set := subscription.NewSet(new(emptyHost), slog.New(slog.DiscardHandler))
	join := func(probed func()) (attached, error) {
		return attach(t.Context(), set, subscription.Options{Subscription: "s", Type: subscription.Exclusive}, &holder{probed: probed})
	}
	var dead, withdrawn attached
	var late error
	dead, err := join(func() {
		dead.Close()
		withdrawn, late = join(func() { withdrawn.Close() })
	})
	require.NoError(t, err)

	probes := 0
	live, err := join(func() { probes++ })
	require.NoError(t, late)
	require.NoError(t, err)
	defer live.Close()

	_, err = join(nil)
	require.ErrorIs(t, err, subscription.ErrConsumerBusy)
	require.Equal(t, 1, probes, "a holder that answers is asked once")
}

func TestALimitIsReachedWithNobodyToProbe(t *testing.T) {
	host := new(emptyHost)
	host.rules.MaxConsumers = 1
	set := subscription.NewSet(host, slog.New(slog.DiscardHandler))
	first, err := attach(t.Context(), set, subscription.Options{Subscription: "a"}, &holder{probed: func() {}})
	require.NoError(t, err)
	defer first.Close()
	_, err = attach(t.Context(), set, subscription.Options{Subscription: "b"}, new(holder))
	require.ErrorIs(t, err, subscription.ErrConsumerBusy)
}
