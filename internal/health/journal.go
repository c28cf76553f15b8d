package health

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Journal logs each condition once when it starts, again if its severity changes,
// and once when it ends. Its zero value is ready.
type Journal struct {
	mu   sync.Mutex
	open map[identity]spell
}

// identity stays the same while a condition's figures change.
type identity struct{ code, subject string }

// spell is one stretch of time in which a condition holds.
type spell struct {
	since time.Time
	// logged is empty until it has been.
	logged Severity
}

var levels = map[Severity]slog.Level{Notice: slog.LevelInfo, Warning: slog.LevelWarn, Critical: slog.LevelError}

// Backdate gives conditions the earliest start that is known of them. Some sources
// cannot tell when theirs began.
func (j *Journal) Backdate(conditions []Condition) []Condition {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, c := range conditions {
		if s, known := j.open[identity{c.Code, c.Subject}]; known && s.since.Before(c.Since) {
			conditions[i].Since = s.since
		}
	}
	return conditions
}

// Note takes all the conditions that hold now. One is logged only when it is seen
// twice in a row, which leaves out such moments as a node's joining.
func (j *Journal) Note(logger *slog.Logger, conditions []Condition) {
	j.mu.Lock()
	defer j.mu.Unlock()
	now := map[identity]spell{}
	for _, c := range conditions {
		id := identity{c.Code, c.Subject}
		if _, repeated := now[id]; repeated {
			continue
		}
		s, known := j.open[id]
		switch {
		case !known && c.Since.IsZero():
			s.since = time.Now()
		case !known:
			s.since = c.Since
		case s.logged != c.Severity:
			s.logged = c.Severity
			logger.Log(context.Background(), levels[c.Severity], "condition started", "code", c.Code, "subject", c.Subject, "problem", c.Problem, "advice", c.Advice)
		}
		now[id] = s
	}
	for id, s := range j.open {
		if _, holds := now[id]; !holds && s.logged != "" {
			logger.Info("condition ended", "code", id.code, "subject", id.subject, "lasted", time.Since(s.since).Round(time.Second).String())
		}
	}
	j.open = now
}
