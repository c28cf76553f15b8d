package forecast

import "math"

const (
	window       = float64(Horizon / 1e9) // in seconds
	windowsADay  = int64(24 * 3600 / window)
	windowsAWeek = 7 * windowsADay

	dailyMemory  = 10 // days
	weeklyMemory = 4  // weeks
	weeklyUnit   = 1.0 / 1024
)

// windowAt numbers the window that holds a moment, given in seconds since 1970.
func windowAt(at float64) int64 { return int64(math.Floor(at / window)) }

func wrap(n, period int64) int64 { return (n%period + period) % period }

// cycle is the usual logarithm of demand in each window of the day, and how each window of the week differs from it.
type cycle struct {
	Days   [windowsADay]uint8 // on how many days the window was seen
	Daily  [windowsADay]float32
	Weekly [windowsAWeek]int16 // in weeklyUnit
}

// in gives the cycle's two parts in a window, if that time of day has been seen.
func (c *cycle) in(n int64) (daily, weekly float64, known bool) {
	day := wrap(n, windowsADay)
	return float64(c.Daily[day]), float64(c.Weekly[wrap(n, windowsAWeek)]) * weeklyUnit, c.Days[day] > 0
}

// at interpolates between the middles of windows.
func (c *cycle) at(at float64) (daily, weekly float64, known bool) {
	n := windowAt(at - window/2)
	part := at/window - 0.5 - float64(n)
	daily, weekly, known = c.in(n)
	nextDaily, nextWeekly, nextKnown := c.in(n + 1)
	return daily + part*(nextDaily-daily), weekly + part*(nextWeekly-weekly), known && nextKnown
}

// learn moves a window towards a level. No single lesson counts for more than limit.
func (c *cycle) learn(n int64, level, limit float64) {
	day := wrap(n, windowsADay)
	daily, weekly, known := c.in(n)
	if !known {
		c.Days[day], c.Daily[day] = 1, float32(level)
		return
	}
	c.Days[day] = min(c.Days[day]+1, 7*weeklyMemory)
	days := float64(c.Days[day])
	daily += clamp(level-daily, limit) / min(days, dailyMemory)
	weekly += clamp(level-daily-weekly, limit) / math.Ceil(days/7)
	c.Daily[day] = float32(daily)
	c.Weekly[wrap(n, windowsAWeek)] = int16(clamp(math.Round(weekly/weeklyUnit), math.MaxInt16))
}

func clamp(x, limit float64) float64 { return max(-limit, min(limit, x)) }
