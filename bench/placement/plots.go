package main

import (
	"errors"
	"image/color"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/longhaul-mq/longhaul/bench/picture"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// colours go with policyNames.
var colours = []color.Color{
	color.RGBA{160, 160, 160, 255}, color.RGBA{213, 94, 0, 255}, color.RGBA{230, 180, 0, 255},
	color.RGBA{130, 195, 235, 255}, color.RGBA{0, 90, 160, 255},
}

// plot writes the report's pictures into dir.
func (r *report) plot(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, panels := range map[string]func() ([][]*plot.Plot, error){
		"placement-policies.png": r.policyPanels, "placement-hours.png": r.hourPanels, "placement-forecast.png": r.forecastPanels,
	} {
		rows, err := panels()
		if err != nil {
			return err
		}
		if err := picture.Save(filepath.Join(dir, name), 7*vg.Centimeter, rows); err != nil {
			return err
		}
	}
	return nil
}

func panel(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Y.Min = title, 0
	p.Legend.Top, p.Legend.Left, p.Legend.TextStyle.Font.Size = true, true, 10
	return p
}

func (r *report) policyPanels() ([][]*plot.Plot, error) {
	var errs []error
	bars := func(title string, legend bool, value func(outcome) float64) *plot.Plot {
		const width = 5 * vg.Millimeter
		p := panel(title)
		for i, policy := range policyNames {
			var values plotter.Values
			for _, goal := range goals {
				values = append(values, value(r.outcome(goal, policy)))
			}
			chart, err := plotter.NewBarChart(values, width)
			if errs = append(errs, err); err != nil {
				break
			}
			chart.Color, chart.LineStyle.Width, chart.Offset = colours[i], 0, vg.Length(i-len(policyNames)/2)*width
			if p.Add(chart); legend {
				p.Legend.Add(policy, chart)
			}
		}
		if legend {
			p.Y.Max *= 1.8
		}
		p.NominalX("latency goal", "balanced goal", "cost goal")
		return p
	}
	rows := [][]*plot.Plot{{
		bars("Mean client latency (ms)", false, func(o outcome) float64 { return o.Latency }),
		bars("Egress ($ an hour)", false, func(o outcome) float64 { return o.Egress }),
	}, {
		bars("Load on the busiest broker (%, mean over time)", false, func(o outcome) float64 { return 100 * o.PeakLoad }),
		bars("Moves a topic and day", true, func(o outcome) float64 { return o.Moves }),
	}}
	return rows, errors.Join(errs...)
}

func addLine(p *plot.Plot, name string, colour color.Color, points plotter.XYs) error {
	line, err := plotter.NewLine(points)
	if err != nil {
		return err
	}
	line.Color = colour
	p.Add(line)
	p.Legend.Add(name, line)
	return nil
}

func (r *report) hourPanels() ([][]*plot.Plot, error) {
	p := panel("Mean client latency (ms) under the latency goal")
	p.X.Label.Text = "hours"
	for i, policy := range policyNames {
		var points plotter.XYs
		for hour, latency := range r.outcome(navigator.Latency, policy).Hourly {
			points = append(points, plotter.XY{X: float64(hour), Y: latency})
		}
		if err := addLine(p, policy, colours[i], points); err != nil {
			return nil, err
		}
	}
	p.Legend.Left, p.X.Max = false, p.X.Max*1.25
	return [][]*plot.Plot{{p}}, nil
}

// forecastPanels shows the last three days of each trace.
func (r *report) forecastPanels() (rows [][]*plot.Plot, err error) {
	lastDays := func(samples []sample) (points plotter.XYs) {
		for _, s := range slices.Backward(samples) {
			before := samples[len(samples)-1].at.Sub(s.at)
			if before > 3*day {
				break
			}
			points = append(points, plotter.XY{X: -before.Hours(), Y: s.value})
		}
		return points
	}
	for _, a := range r.Accuracy {
		p := panel(a.Trace + ": the next half hour's mean")
		p.X.Label.Text = "hours before the end of the trace"
		err = errors.Join(err, addLine(p, "what came", colours[0], lastDays(a.came)), addLine(p, "forecast", colours[4], lastDays(a.said)))
		p.Y.Max *= 1.25
		rows = append(rows, []*plot.Plot{p})
	}
	return rows, err
}
