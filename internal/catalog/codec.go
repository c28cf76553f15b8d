package catalog

import (
	"encoding/binary"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A definition that is only a log is stored as codecVersion, a u64 log, and uvarints
// for the ledger base and the time of creation. Any other is JSON. So a skim of the
// table sees all but those three fields.
const codecVersion = 1

var definitionCodec = meta.Codec[Definition]{Compact: compactDefinition, Parse: parseDefinition}

func compactDefinition(d Definition) []byte {
	if d.Partitions != 0 || d.Lineage != nil || d.Deleting || d.Shadowed || d.LocalOnly || d.Config != nil ||
		d.Source != "" || d.ShadowID != 0 || len(d.Shadows) > 0 {
		return nil
	}
	b := binary.LittleEndian.AppendUint64(append(make([]byte, 0, 24), codecVersion), uint64(d.Log))
	return varint.Append(b, uint64(d.LedgerBase), uint64(d.Created))
}

func parseDefinition(data []byte) (Definition, error) {
	d := varint.Decoder{Rest: data}
	if d.Number() != codecVersion {
		d.Fail()
	}
	definition := Definition{Log: segment.LogID(d.Word64()), LedgerBase: int64(d.Number()), Created: uint32(d.Number())}
	if len(d.Rest) > 0 {
		d.Fail()
	}
	return definition, d.Err
}
