package topic

import (
	"encoding/json"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Label is in each checkpoint, and a log starts with one. So the stores can always tell
// which topic a log is, should the metadata be restored from before it was made.
type Label struct {
	catalog.Label
	// First and Start are the first position and offset that were retained. What is before
	// them must stay freed: the checkpoint may not know which of it was aborted.
	First uint64 `json:"first,omitempty"`
	Start uint64 `json:"start,omitempty"`
}

func (t *Topic) label() []byte {
	e := t.log.Extent()
	data, _ := json.Marshal(Label{t.broker.catalog.Label(t.name, t.definition), e.First, e.Start}) // It holds only strings and numbers.
	return data
}

// LabelOf reads the label in a checkpoint.
func LabelOf(checkpoint *segment.Record) (label Label, err error) {
	k, d := openBody(checkpoint.Body)
	data := d.Blob()
	if k != kindCheckpoint || d.Err != nil {
		return label, fmt.Errorf("position %d is not a checkpoint", checkpoint.Position)
	}
	return label, json.Unmarshal(data, &label)
}

// Contradicts reports whether the running hashes show that after was not written
// behind before. Each is consecutive records of one log of the named cluster.
func Contradicts(cluster string, id segment.LogID, before, after []segment.Record) bool {
	own, marks := Origin{Cluster: cluster, Log: id}, map[Origin]Mark{}
	for i := range before {
		switch k, _ := openBody(before[i].Body); k {
		case kindEntries:
			run := readRun(&before[i])
			mark := run.mark
			for e, sequence, ok := run.next(); ok; e, sequence, ok = run.next() {
				mark = mark.add(e.Data, run.checksum(e.Data, sequence))
			}
			marks[run.origin(own)] = mark
		case kindWithheld, kindGap, kindFork:
			clear(marks)
		}
	}
	for i := range after {
		switch k, d := openBody(after[i].Body); k {
		case kindEntries:
			run := readRun(&after[i])
			if mark, known := marks[run.origin(own)]; known && mark != run.mark {
				return true
			}
			delete(marks, run.origin(own))
		case kindCheckpoint:
			for origin, mark := range marks {
				if d := d; checkpointMark(&d, origin) != mark {
					return true
				}
			}
			return false
		case kindWithheld, kindGap, kindFork:
			return false
		}
	}
	return false
}
