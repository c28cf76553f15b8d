package cli

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// startPoint is the value of --from: the earliest publish time wanted, in Unix
// milliseconds.
type startPoint int64

const (
	earliest startPoint = 0
	latest   startPoint = math.MaxInt64
)

func addFromFlag(cmd *cobra.Command) *startPoint {
	from := earliest
	cmd.Flags().Var(&from, "from", "where to start: earliest, latest, a time (2026-03-01T12:00:00Z) or an age (90m, 7d)")
	return &from
}

func (p *startPoint) Set(s string) error {
	switch s {
	case "earliest":
		*p = earliest
		return nil
	case "latest", "now":
		*p = latest
		return nil
	}
	at, err := time.Parse(time.RFC3339, s)
	if err != nil {
		ago, err := parseDuration(s)
		if err != nil || ago <= 0 {
			return errors.New("want earliest, latest, a time with its zone such as 2026-03-01T12:00:00Z, or an age such as 90m")
		}
		at = time.Now().Add(-ago)
	}
	*p = max(startPoint(at.UnixMilli()), earliest)
	return nil
}

func (p startPoint) String() string {
	switch p {
	case earliest:
		return "earliest"
	case latest:
		return "latest"
	}
	return time.UnixMilli(int64(p)).Format(time.RFC3339Nano)
}

func (*startPoint) Type() string { return "position" }

// resolve finds the first entry wanted from a partition. For latest that is the
// id of the next entry, which stays the same place while a broker restarts.
func (p startPoint) resolve(ctx context.Context, api *client.Client, partition names.Topic) (client.MessageID, error) {
	if p == earliest {
		return client.Earliest, nil
	}
	return api.MessageIDAt(ctx, partition, int64(p))
}
