package health

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Journal logs each condition once when it starts and once when it ends. Its zero
// value is ready.
type Journal struct {
	mu   sync.Mutex
	open map[identity]time.Time
}

// identity stays the same while a condition's figures change.
type identity struct{ code, subject string }

// Backdate gives conditions the earliest start that is known of them. Some sources
// cannot tell when theirs began.
func (j *Journal) Backdate(conditions []Condition) []Condition {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, c := range conditions {
		if since, known := j.open[identity{c.Code, c.Subject}]; known && since.Before(c.Since) {
			conditions[i].Since = since
		}
	}
	return conditions
}

// Note takes all the conditions that hold now.
func (j *Journal) Note(logger *slog.Logger, conditions []Condition) {
	j.mu.Lock()
	defer j.mu.Unlock()
	now := map[identity]time.Time{}
	for _, c := range conditions {
		id := identity{c.Code, c.Subject}
		if _, repeated := now[id]; repeated {
			continue
		}
		since, known := j.open[id]
		if !known {
			level := map[Severity]slog.Level{Notice: slog.LevelInfo, Warning: slog.LevelWarn, Critical: slog.LevelError}[c.Severity]
			if since = c.Since; since.IsZero() {
				since = time.Now()
			}
			logger.Log(context.Background(), level, "condition started", "code", c.Code, "subject", c.Subject, "problem", c.Problem, "advice", c.Advice)
		}
		now[id] = since
	}
	for id, since := range j.open {
		if _, holds := now[id]; !holds {
			logger.Info("condition ended", "code", id.code, "subject", id.subject, "lasted", time.Since(since).Round(time.Second).String())
		}
	}
	j.open = now
}
