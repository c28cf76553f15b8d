package transport

import "time"

// burst is how much of a throttle's rate goes out at once, or can be saved up.
const burst = 20 * time.Millisecond

// throttle holds sending to a rate. Its zero value has no limit.
type throttle struct {
	rate      float64 // bytes per second
	notBefore time.Time
}

// wait is how long until the next batch may go.
func (t *throttle) wait() time.Duration {
	if t.rate == 0 {
		return 0
	}
	return max(time.Until(t.notBefore), 0)
}

// cap lowers limit to one burst, but not below least.
func (t *throttle) cap(limit, least int) int {
	if t.rate == 0 {
		return limit
	}
	return min(limit, max(int(t.rate*burst.Seconds()), least))
}

// spend counts bytes, or gives them back if negative.
func (t *throttle) spend(bytes int) {
	if t.rate == 0 {
		return
	}
	if earliest := time.Now().Add(-burst); t.notBefore.Before(earliest) {
		t.notBefore = earliest
	}
	t.notBefore = t.notBefore.Add(time.Duration(float64(bytes) / t.rate * float64(time.Second)))
}
