// Package health is the one model of what can be wrong. Each part of a node
// reports its current conditions, with a code that kinds.go declares. The status
// command, the console, the metrics and the log all show them unchanged.
package health

import (
	"cmp"
	"slices"
	"time"
)

// Severity says how urgent a condition is.
type Severity string

const (
	// Notice is worth knowing, and needs nobody to act. The cluster is still healthy.
	Notice Severity = "notice"
	// Warning is for work that goes on, slower or with less protection.
	Warning Severity = "warning"
	// Critical is for work that has stopped, or data at risk.
	Critical Severity = "critical"
)

// Condition is one thing that is wrong now.
type Condition struct {
	// Code is a stable name for the kind of problem, such as "disk-full".
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	// Subject names the node, store or link concerned.
	Subject string    `json:"subject"`
	Since   time.Time `json:"since"`
	// Problem says what is wrong, and Advice what to do about it.
	Problem string `json:"problem"`
	Advice  string `json:"advice"`
	// Effects are the codes of the conditions that this one explains, and replaces.
	Effects []string `json:"effects,omitempty"`
}

// Source reports the conditions of one part of a node.
type Source func() []Condition

// Collect gathers the conditions of all sources, the most urgent and then the
// oldest first. What several sources say alike appears once. The result is never nil.
func Collect(sources ...Source) []Condition {
	all := []Condition{}
	for _, source := range sources {
		all = append(all, source()...)
	}
	rank := map[Severity]int{Critical: 0, Warning: 1, Notice: 2}
	slices.SortStableFunc(all, func(a, b Condition) int {
		return cmp.Or(cmp.Compare(rank[a.Severity], rank[b.Severity]), a.Since.Compare(b.Since))
	})
	seen := map[[3]string]bool{}
	return slices.DeleteFunc(all, func(c Condition) bool {
		said := [3]string{c.Code, c.Subject, c.Problem}
		repeated := seen[said]
		seen[said] = true
		return repeated
	})
}

// Healthy reports whether there is nothing worse than a notice.
func Healthy(conditions []Condition) bool {
	return !slices.ContainsFunc(conditions, func(c Condition) bool { return c.Severity != Notice })
}

// Fold returns the conditions without those that another of them explains. That
// one names them among its Effects.
func Fold(conditions []Condition) []Condition {
	all := slices.Clone(conditions)
	for _, kind := range Kinds {
		for i := len(all) - 1; i >= 0 && len(kind.Causes) > 0; i-- {
			if all[i].Code != kind.Code {
				continue
			}
			at := slices.IndexFunc(all, func(c Condition) bool {
				return slices.Contains(kind.Causes, c.Code) && (!kind.SameSubject || c.Subject == all[i].Subject)
			})
			if at < 0 {
				continue
			}
			if cause := &all[at]; !slices.Contains(cause.Effects, kind.Code) {
				cause.Effects = append(slices.Clip(cause.Effects), kind.Code)
			}
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}
