package entry

import "github.com/longhaul-mq/longhaul/internal/varint"

// Append writes an entry that stands alone: offset, time, messages and data, as
// uvarints and a blob. A hidden one has no data.
func (e *Entry) Append(b []byte) []byte {
	if b = varint.Append(b, e.Offset, uint64(e.Time), uint64(e.Messages)); e.Hidden {
		return varint.AppendBlob(b, "")
	}
	return varint.AppendBlob(b, e.Data)
}

// Read reads what Append wrote. The data is part of the input.
func Read(d *varint.Decoder) Entry {
	e := Entry{Offset: d.Number(), Time: int64(d.Number()), Messages: int32(d.Number()), Data: d.Blob()}
	if len(e.Data) == 0 {
		e.Hidden, e.Data = true, nil
	} else if len(e.Data) < HeaderSize {
		d.Fail()
	}
	return e
}
