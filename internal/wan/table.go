package wan

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/sheet"
)

const maxRoundTrip = 2 * time.Second // much beyond it, handshakes between nodes time out

// Table holds round trips between regions. The zero Table is empty and ready to use.
type Table struct {
	regions    []string
	known      map[string]bool
	roundTrips map[pair]time.Duration
}

// Set records the round trip as measured from one region to another. Until
// the reverse is set too, it stands for both.
func (t *Table) Set(from, to string, roundTrip time.Duration) {
	if t.known == nil {
		t.known, t.roundTrips = map[string]bool{}, map[pair]time.Duration{}
	}
	for _, region := range []string{from, to} {
		if !t.known[region] {
			t.known[region] = true
			t.regions = append(t.regions, region)
		}
	}
	t.roundTrips[pair{from, to}] = roundTrip
}

// Regions lists the regions in the order of their first mention.
func (t *Table) Regions() []string { return slices.Clone(t.regions) }

// RoundTrip gives the round trip from one region to another, or else the reverse one.
func (t *Table) RoundTrip(from, to string) (time.Duration, bool) {
	if roundTrip, ok := t.roundTrips[pair{from, to}]; ok {
		return roundTrip, true
	}
	roundTrip, ok := t.roundTrips[pair{to, from}]
	return roundTrip, ok
}

// ReadTable reads CSV with the columns from, to and rtt_ms, in any order and
// among any others. Rows from a region to itself are checked and left out,
// because the network has no delay inside a region. Errors name the line.
func ReadTable(r io.Reader) (*Table, error) {
	table, lines := &Table{}, map[pair]int{} // lines has where each pair was first given
	spellings := map[string]string{}
	err := sheet.Read(r, []string{"from", "to", "rtt_ms"}, nil, func(row sheet.Row) error {
		millis, err := row.Number("rtt_ms")
		if err != nil {
			return err
		} else if millis < 0 || millis > float64(maxRoundTrip.Milliseconds()) {
			return fmt.Errorf("rtt_ms is %.60q, but must be a number of milliseconds from 0 to %d, like 62.5", row.Text("rtt_ms"), maxRoundTrip.Milliseconds())
		}
		between := pair{row.Text("from"), row.Text("to")}
		for _, region := range []string{between.from, between.to} {
			if earlier, ok := spellings[strings.ToLower(region)]; ok && earlier != region {
				return fmt.Errorf("%q was written %q before; spell each region in one way", region, earlier)
			}
			spellings[strings.ToLower(region)] = region
		}
		if between.from == between.to {
			return nil
		}
		roundTrip := time.Duration(millis*1000+0.5) * time.Microsecond
		if first, ok := lines[between]; !ok {
			lines[between] = row.Line
			table.Set(between.from, between.to, roundTrip)
		} else if earlier := table.roundTrips[between]; earlier != roundTrip {
			return fmt.Errorf("%q to %q is %v here, but %v on line %d", between.from, between.to, roundTrip, earlier, first)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(lines) == 0 {
		return nil, errors.New("the table has no round trips: it needs the header from,to,rtt_ms and a row such as east,west,60")
	}
	return table, nil
}
