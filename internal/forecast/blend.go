package forecast

import (
	"math"

	"gonum.org/v1/gonum/mat"
)

const (
	hintCount   = 8
	blendMemory = 14 * windowsADay
	ridge       = 0.003 // relative to the hints' mean square
)

// hints are guesses at how much the logarithm of demand is about to change.
type hints [hintCount]float32

// blend learns how much each hint is worth, by ridge regression that forgets
// slowly. With no evidence every weight is zero, which is "same as now".
type blend struct {
	Lessons uint32
	Squares [hintCount * (hintCount + 1) / 2]float32 // the upper triangle of XᵀX
	Targets hints                                    // Xᵀy
	Weights hints
}

func (b *blend) change(h *hints) (sum float64) {
	for i, hint := range h {
		sum += float64(hint * b.Weights[i])
	}
	return sum
}

// learn takes the change that followed some hints. A lesson counts for less when
// its error is beyond the usual one or its hints are huge, so bursts teach little.
func (b *blend) learn(h *hints, change, usualError float64) {
	largest := 0.0
	for _, hint := range h {
		largest = max(largest, math.Abs(float64(hint)))
	}
	weight := float32(1 / max(1, math.Abs(change-b.change(h))/usualError) / max(1, largest))

	const keep = 1 - 1/float32(blendMemory)
	b.Lessons = min(b.Lessons+1, uint32(blendMemory))
	squares, targets := mat.NewSymDense(hintCount, nil), mat.NewVecDense(hintCount, nil)
	cell := 0
	for i := range h {
		for j := i; j < hintCount; j++ {
			b.Squares[cell] = keep*b.Squares[cell] + weight*h[i]*h[j]
			squares.SetSym(i, j, float64(b.Squares[cell]))
			cell++
		}
		b.Targets[i] = keep*b.Targets[i] + weight*h[i]*float32(change)
		targets.SetVec(i, float64(b.Targets[i]))
	}
	penalty := squares.Trace()/hintCount*(ridge+1/float64(b.Lessons)) + 1e-9
	for i := range h {
		squares.SetSym(i, i, squares.At(i, i)+penalty)
	}

	var factors mat.Cholesky
	var weights mat.VecDense
	if !factors.Factorize(squares) || factors.SolveVecTo(&weights, targets) != nil {
		*b = blend{} // Only damaged state has no solution.
		return
	}
	for i := range b.Weights {
		b.Weights[i] = float32(weights.AtVec(i))
	}
}
