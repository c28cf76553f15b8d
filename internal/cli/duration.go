package cli

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

var errDuration = errors.New("want a time such as 90s, 12h or 7d")

// parseDuration is time.ParseDuration with a unit for days, which stands alone.
func parseDuration(s string) (time.Duration, error) {
	scale := time.Duration(1)
	if days, ok := strings.CutSuffix(s, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		s, scale = days+"h", 24
	}
	d, err := time.ParseDuration(s)
	if err != nil || d > math.MaxInt64/scale {
		return 0, errDuration
	}
	return d * scale, nil
}

// withDays is a duration flag that is read by parseDuration.
type withDays struct{ pflag.Value }

func (v withDays) Set(s string) error {
	d, err := parseDuration(s)
	if err != nil {
		return err
	}
	return v.Value.Set(d.String())
}

// acceptDays lets every duration flag take days, and shows its default as one would type it.
func acceptDays(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() != "duration" {
			return
		}
		flag.Value = withDays{flag.Value}
		if d, err := time.ParseDuration(flag.DefValue); d == 0 && err == nil {
			flag.DefValue = "0" // which the help text knows as "no default"
		} else if d > 0 && d%time.Second == 0 {
			flag.DefValue = formatSeconds(int64(d / time.Second))
		}
	})
}
