package pilot

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A report is what one broker's clients did in a span of time. Numbers are uvarints:
//
//	ticket, the span in microseconds, the count of regions, their names as blobs
//	then to the end, rows: a log's id in 8 bytes, a region's index,
//	bytes and entries published, bytes and entries consumed
//
// A row takes about 17 bytes. Topics' names are asked for once, in another call.
type report struct {
	ticket  uint64
	span    time.Duration
	regions []string
	rows    []byte
}

// shortestSpan keeps two reports in quick succession from making a huge rate.
const shortestSpan = 500 * time.Millisecond

// add notes a topic's uses. The first region is the broker's own.
func (r *report) add(id segment.LogID, uses []topic.Use) {
	for _, u := range uses {
		region := 0
		if u.Region != "" {
			if region = slices.Index(r.regions, u.Region); region < 0 {
				region, r.regions = len(r.regions), append(r.regions, u.Region)
			}
		}
		r.rows = varint.Append(binary.LittleEndian.AppendUint64(r.rows, uint64(id)),
			uint64(region), u.Published.Bytes, u.Published.Entries, u.Consumed.Bytes, u.Consumed.Entries)
	}
}

func (r *report) encode() []byte {
	b := varint.Append(nil, r.ticket, uint64(r.span.Microseconds()), uint64(len(r.regions)))
	for _, region := range r.regions {
		b = varint.AppendBlob(b, region)
	}
	return append(b, r.rows...)
}

func decodeReport(b []byte) (*report, error) {
	d := varint.Decoder{Rest: b}
	r := &report{ticket: d.Number(), span: time.Duration(d.Number()) * time.Microsecond}
	for range d.Count() {
		r.regions = append(r.regions, string(d.Blob()))
	}
	if r.rows = d.Rest; d.Err == nil {
		d.Err = r.each(&navigator.Map{}, func(segment.LogID, navigator.Demand) {})
	}
	if d.Err != nil {
		return nil, fmt.Errorf("a report of demand cannot be read: %w", d.Err)
	}
	return r, nil
}

// each visits the rows whose regions are on a chart, as rates.
func (r *report) each(chart *navigator.Map, visit func(segment.LogID, navigator.Demand)) error {
	regions := make([]int, len(r.regions))
	for i, name := range r.regions {
		regions[i] = chart.RegionIndex(name)
	}
	d, seconds := varint.Decoder{Rest: r.rows}, max(r.span, shortestSpan).Seconds()
	rate := func() navigator.Rate {
		return navigator.Rate{Bytes: float64(d.Number()) / seconds, Entries: float64(d.Number()) / seconds}
	}
	for len(d.Rest) > 0 && d.Err == nil {
		id, region, published, consumed := segment.LogID(d.Word64()), d.Number(), rate(), rate()
		if region >= uint64(len(regions)) {
			d.Fail()
		} else if d.Err == nil && regions[region] >= 0 {
			visit(id, navigator.Demand{Region: regions[region], Published: published, Consumed: consumed})
		}
	}
	return d.Err
}
