package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/sheet"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
	// step is how often a replay measures demand, places topics and scores them.
	step         = 5 * time.Minute
	stepsADay    = int(day / step)
	longestTrace = 20 * 365 * day
)

var timeLayouts = []string{
	time.DateTime, "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z07:00", "2006-01-02 15:04:05Z07", "2006-01-02 15:04", time.DateOnly,
}

type sample struct {
	at    time.Time
	value float64
}

// trace is a recorded load.
type trace struct {
	name    string
	samples []sample // in order of time
	// shape has a value for each step of the whole days from the first sample, and a mean of 1.
	shape []float64
}

// readFile names the file in any error from parse.
func readFile[T any](path string, parse func(io.ReadSeeker) (T, error)) (parsed T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return parsed, err
	}
	if parsed, err = parse(file); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return parsed, errors.Join(err, file.Close())
}

func readTrace(path string) (*trace, error) {
	return readFile(path, func(r io.ReadSeeker) (*trace, error) {
		t := &trace{name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))}
		if err := sheet.Read(r, []string{"timestamp", "value"}, nil, t.add); err != nil {
			return nil, err
		}
		t.order()
		return t, t.resample()
	})
}

func (t *trace) add(row sheet.Row) error {
	at, err := parseTime(row.Text("timestamp"))
	if err != nil {
		return err
	}
	value, err := amount(row, "value")
	t.samples = append(t.samples, sample{at, value})
	return err
}

func amount(row sheet.Row, column string) (float64, error) {
	value, err := row.Number(column)
	if err == nil && (value < 0 || value > 1e18) {
		err = fmt.Errorf("%s is %v, but must be from 0 to 1e18", column, value)
	}
	return value, err
}

func parseTime(text string) (time.Time, error) {
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, strings.NewReplacer("T", " ", "/", "-").Replace(text)); err == nil {
			return at, nil
		}
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && number >= 0 && number < 1e14 {
		if number < 1e11 { // Seconds would be past the year 5000 otherwise.
			number *= 1000
		}
		return time.UnixMilli(int64(number)).UTC(), nil
	}
	return time.Time{}, fmt.Errorf("timestamp is %.60q, but must be like 2026-01-31 23:59:00, or seconds or milliseconds since 1970", text)
}

// order sorts the samples, and averages those that share a time, as happens when summer time ends.
func (t *trace) order() {
	slices.SortStableFunc(t.samples, func(a, b sample) int { return a.at.Compare(b.at) })
	kept, repeats := t.samples[:0], 0.0
	for _, s := range t.samples {
		if last := len(kept) - 1; last >= 0 && kept[last].at.Equal(s.at) {
			repeats++
			kept[last].value += (s.value - kept[last].value) / repeats
		} else {
			kept, repeats = append(kept, s), 1
		}
	}
	t.samples = kept
}

// spacing is the usual time between samples.
func (t *trace) spacing() time.Duration {
	gaps := make([]time.Duration, len(t.samples)-1)
	for i := range gaps {
		gaps[i] = t.samples[i+1].at.Sub(t.samples[i].at)
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2]
}

// resample makes the shape. A step has the mean of its samples, or without any the last
// sample before it: interpolating would show the forecaster some of the future.
func (t *trace) resample() error {
	if len(t.samples) < 2 {
		return errors.New("a trace needs the header timestamp,value and at least two rows with different times")
	}
	first, last := t.samples[0].at, t.samples[len(t.samples)-1].at
	if last.Sub(first) > longestTrace {
		return fmt.Errorf("the trace runs from %s to %s, which is over 20 years", first.Format(time.DateOnly), last.Format(time.DateOnly))
	}
	span := last.Sub(first) + t.spacing()
	if span < day {
		return fmt.Errorf("the trace covers %v, and must cover at least a day", span)
	}
	t.shape = make([]float64, int(span/day)*stepsADay)
	rest, held, total := t.samples, 0.0, 0.0
	for i := range t.shape {
		var sum, count float64
		for end := first.Add(time.Duration(i+1) * step); len(rest) > 0 && rest[0].at.Before(end); rest = rest[1:] {
			held = rest[0].value
			sum, count = sum+held, count+1
		}
		t.shape[i] = cmp.Or(sum/max(count, 1), held)
		total += t.shape[i]
	}
	if total == 0 {
		return errors.New("every value is zero")
	}
	for i := range t.shape {
		t.shape[i] = t.shape[i] / total * float64(len(t.shape))
	}
	return nil
}

// offset is where in the shape to start, so that step 0 is midnight UTC for clients in a
// time zone. Pick chooses among the trace's weeks, or among its days if it has few weeks.
func (t *trace) offset(zoneHours float64, pick func(int) int) int {
	unit := stepsADay
	if len(t.shape) >= 6*7*stepsADay {
		unit *= 7
	}
	first := t.samples[0].at
	sinceMonday := first.Sub(first.Truncate(week))
	offset := pick(len(t.shape)/unit)*unit + int(math.Round((zoneHours-sinceMonday.Hours())/step.Hours()))
	return (offset%len(t.shape) + len(t.shape)) % len(t.shape)
}
