package main

import (
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/longhaul-mq/longhaul/bench/picture"
)

const panelsInRow = 3

var (
	ownColour      = color.RGBA{0, 90, 160, 255}
	syncedColour   = color.RGBA{213, 94, 0, 255}
	unsyncedColour = color.RGBA{185, 185, 185, 255}
)

// plot draws the report's pictures into dir, with a panel for each workload.
func (r results) plot(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	count := func(n float64) string {
		value, prefix := humanize.ComputeSI(n)
		return fmt.Sprintf("%.3g%s", min(value, 999), prefix)
	}
	milliseconds := func(n float64) string { return fmt.Sprintf("%.2f", n) }
	for _, p := range []struct {
		file, unit string
		by         measure
		text       func(float64) string
		workloads  []workload
	}{
		{"bench-rate.png", "messages/s", byRate, count, r.ran(publishing, consuming, catchingUp)},
		{"bench-cpu.png", "messages per server CPU-second", byCPU, count, r.ran(publishing, consuming, catchingUp)},
		{"bench-latency.png", "p99 to an ack, ms (less is better)", byP99, milliseconds, r.ran(pacing, catchingUp)},
	} {
		var panels []*plot.Plot
		for _, w := range p.workloads {
			panel, err := r.panel(w, p.by, p.text)
			if err != nil {
				return err
			}
			panel.X.Label.Text = p.unit
			panels = append(panels, panel)
		}
		if len(panels) == 0 {
			continue
		}
		panels = append(panels, make([]*plot.Plot, panelsInRow-1-(len(panels)-1)%panelsInRow)...)
		if err := picture.Save(filepath.Join(dir, p.file), 5.5*vg.Centimeter, slices.Collect(slices.Chunk(panels, panelsInRow))); err != nil {
			return err
		}
	}
	return nil
}

// panel has a bar for each system that was given the workload, the first on top.
func (r results) panel(w workload, by measure, text func(float64) string) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.TextStyle.Font.Size = w.title, 9
	var (
		names  []string
		labels plotter.XYLabels
	)
	for _, s := range slices.Backward(r.given(w)) {
		result, at := s.Workloads[w.name], float64(len(names))
		bar, err := plotter.NewBarChart(plotter.Values{by.of(result)}, 3.2*vg.Millimeter)
		if err != nil {
			return nil, err
		}
		name, _, _ := strings.Cut(s.Title, " ")
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, at, 0, syncedColour
		if s.Name == ours {
			bar.Color = ownColour
		} else if !s.Synced {
			bar.Color, name = unsyncedColour, name+", "+strings.ToLower(strings.Split(s.Durability, " (")[0])
		}
		p.Add(bar)
		label := text(by.of(result))
		if result.Unsupported {
			label = "n/a"
		} else if !result.measured() {
			label = "failed"
		}
		names, labels.Labels, labels.XYs = append(names, name), append(labels.Labels, " "+label), append(labels.XYs, plotter.XY{X: by.of(result), Y: at})
	}
	values, err := plotter.NewLabels(labels)
	if err != nil {
		return nil, err
	}
	for i := range values.TextStyle {
		values.TextStyle[i].YAlign = draw.YCenter
	}
	p.Add(values)
	p.NominalY(names...)
	p.HideX()
	p.X.Max *= 1.3 // room for the figure
	p.X.Min, p.Y.Min, p.Y.Max = 0, -0.5, float64(len(names))-0.5
	return p, nil
}
