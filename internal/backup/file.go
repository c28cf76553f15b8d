package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	magic         = "longhaul backup\n"
	formatVersion = 1
)

// File is a backup.
type File struct {
	Cluster    string    `json:"cluster"`
	Generation uint64    `json:"generation"`
	Taken      time.Time `json:"taken"`
	// Authority is the cluster's, with its key, as PEM.
	Authority string        `json:"authority"`
	Metadata  meta.Snapshot `json:"metadata"`
}

// Encode returns the file's contents.
func (f *File) Encode() ([]byte, error) {
	header, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	b := varint.AppendBlob(varint.Append([]byte(magic), formatVersion), header)
	b = varint.Append(b, uint64(len(f.Metadata.Entries)))
	for _, e := range f.Metadata.Entries {
		b = varint.AppendBlob(varint.AppendBlob(b, e.Key), e.Value)
	}
	sum := sha256.Sum256(b)
	return append(b, sum[:]...), nil
}

// Decode is the inverse of Encode. The values are part of data.
func Decode(data []byte) (*File, error) {
	rest, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok {
		return nil, errors.New("it is not a Longhaul backup, or it was compressed or copied as text")
	}
	d := varint.Decoder{Rest: rest}
	if version := d.Number(); version > formatVersion {
		return nil, fmt.Errorf("the backup has format %d and this build reads up to %d: run a newer longhaul", version, formatVersion)
	}
	end := len(data) - sha256.Size
	if len(d.Rest) < sha256.Size || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return nil, errors.New("the backup is cut short or damaged: it fails its checksum")
	}
	f := new(File)
	if err := json.Unmarshal(d.Blob(), f); err != nil {
		return nil, fmt.Errorf("the backup's header: %w", err)
	}
	for range d.Count() {
		f.Metadata.Entries = append(f.Metadata.Entries, meta.Entry{Key: string(d.Blob()), Value: d.Blob()})
	}
	return f, d.Err
}
