// Package picture writes the benchmarks' plots.
package picture

import (
	"bytes"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

// Save writes a grid of plots, with rows of that height, as one PNG file.
func Save(path string, rowHeight vg.Length, rows [][]*plot.Plot) error {
	const gap = 4 * vg.Millimeter
	image := vgimg.New(25*vg.Centimeter, vg.Length(len(rows))*rowHeight)
	tiles := draw.Tiles{Rows: len(rows), Cols: len(rows[0]), PadX: gap, PadY: gap, PadTop: gap, PadBottom: gap, PadLeft: gap, PadRight: gap}
	for i, canvases := range plot.Align(rows, tiles, draw.New(image)) {
		for j, canvas := range canvases {
			if rows[i][j] != nil {
				rows[i][j].Draw(canvas)
			}
		}
	}
	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: image}).WriteTo(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o644)
}
