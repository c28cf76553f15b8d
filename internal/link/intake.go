package link

import (
	"context"
	"encoding/binary"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// schemaVersionSize is that of the versions that brokers give out.
	schemaVersionSize = 8
	// maxVersions bounds those that an intake remembers.
	maxVersions = 1024
)

// intake stores in a topic what one cluster sends, for one goroutine at a time.
type intake struct {
	m     *Manager
	topic *topic.Topic
	from  string
	// versions has this cluster's number for each of the sender's schema versions.
	versions map[int64]int64
}

func (m *Manager) newIntake(t *topic.Topic, from string) *intake {
	return &intake{m: m, topic: t, from: from}
}

// store is Topic.AppendRun for a run that the caller owns. It hides the entries that
// are only passed on, and gives each the local number of its schema.
func (in *intake) store(ctx context.Context, run topic.Run, done func(error)) error {
	here := []string{in.m.cluster}
	for i := range run.Entries {
		e := &run.Entries[i]
		if e.Messages == 0 {
			continue
		}
		label := readLabel(e.Data)
		e.Hidden = !label.allows(run.Origin, here)
		if len(label.schemaVersion) != schemaVersionSize {
			continue
		}
		theirs := int64(binary.BigEndian.Uint64(label.schemaVersion))
		ours, err := in.version(ctx, theirs)
		if err != nil {
			return err
		} else if ours != theirs {
			run.KeepChecksums()
			binary.BigEndian.PutUint64(label.schemaVersion, uint64(ours))
			entry.Seal(e.Data)
		}
	}
	return in.topic.AppendRun(ctx, run, done)
}

func (in *intake) version(ctx context.Context, theirs int64) (int64, error) {
	ours, known := in.versions[theirs]
	if known {
		return ours, nil
	}
	ours, err := in.m.localSchema(ctx, in.from, in.topic.Name(), theirs)
	if err != nil {
		return 0, err
	}
	if in.versions == nil || len(in.versions) == maxVersions {
		in.versions = map[int64]int64{}
	}
	in.versions[theirs] = ours
	return ours, nil
}
