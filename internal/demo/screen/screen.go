// Package screen shows a running demo: the sample traffic, the regions, the
// links between them and what to try next. Live redraws a terminal in place;
// Plain prints lines for a pipe or a log.
//
// A monitor turns the demo into a snapshot, and the views are pure functions of
// that. Text from a node is stripped of control characters before it is shown.
package screen

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
)

const (
	frameInterval = 100 * time.Millisecond
	plainInterval = 2 * time.Second

	enterScreen = "\x1b[?1049h\x1b[?25l" // the alternate screen, without a cursor
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	clearScreen = "\x1b[2J"
)

// Hint is a command to try.
type Hint struct{ Command, Effect string }

// Screen is what to show.
type Screen struct {
	Demo       *demo.Demo
	ConsoleURL string
	// Traffic runs from the demo's first region to its last. It may be nil.
	Traffic *traffic.Traffic
	// Hub is the traffic of a hub demo. It may be nil.
	Hub *traffic.Hub
	// Sun is traffic that moves through the regions. It may be nil.
	Sun   *traffic.Sun
	Hints []Hint
}

// Live draws on a terminal until the context ends, and then restores it.
func (s Screen) Live(ctx context.Context, terminal io.Writer, size func() (width, height int), colour bool) error {
	m := watch(ctx, s)
	defer m.stop()
	fmt.Fprint(terminal, enterScreen)
	defer fmt.Fprint(terminal, leaveScreen)

	var shown []string
	var shownWidth, shownHeight int
	return every(ctx, frameInterval, func() error {
		var out strings.Builder
		width, height := size()
		if width != shownWidth || height != shownHeight {
			out.WriteString(clearScreen)
			shown, shownWidth, shownHeight = nil, width, height
		}
		rows := fit(liveView(m.snapshot(), s.Hints, width), width, height, colour)
		// Rows that have not changed are left alone, so that they can be selected and copied.
		for i, row := range rows {
			if row != continued && (i >= len(shown) || row != shown[i]) {
				fmt.Fprintf(&out, "\x1b[%d;1H\x1b[2K%s", i+1, row)
			}
		}
		shown = rows
		_, err := io.WriteString(terminal, out.String())
		return err
	})
}

// Plain prints the regions and the hints, and then a line every two seconds
// while there is traffic, until the context ends.
func (s Screen) Plain(ctx context.Context, w io.Writer) error {
	m := watch(ctx, s)
	defer m.stop()
	if _, err := io.WriteString(w, plainIntroduction(m.snapshot(), s.Hints)); err != nil {
		return err
	}
	return every(ctx, plainInterval, func() error {
		now := m.snapshot()
		if now.totals == nil && now.sun == nil && (now.traffic == nil || now.traffic.Published == 0) {
			return nil
		}
		_, err := fmt.Fprintln(w, time.Now().Format(time.TimeOnly), plainProgress(now))
		return err
	})
}

// every runs step now and at each interval, until it fails or the context ends.
func every(ctx context.Context, interval time.Duration, step func() error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		if err := step(); err != nil {
			return err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}
