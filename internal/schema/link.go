package schema

import (
	"bytes"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Ref names a version to another cluster.
type Ref struct {
	Number int64 `json:"number"`
	// Fingerprint is the same for the same schema in every cluster.
	Fingerprint []byte `json:"fingerprint"`
}

func (r *Registry) cached(name names.Topic) head {
	base, _ := name.SplitPartition()
	item, _ := r.heads.Get(base.Path() + "/")
	return item.Value
}

// Refs lists a topic's versions from the cache, oldest first.
func (r *Registry) Refs(name names.Topic) (refs []Ref) {
	for _, s := range r.cached(name).Versions {
		refs = append(refs, Ref{s.Number, s.Fingerprint})
	}
	return refs
}

// Lacking returns those of another cluster's versions that a topic does not have
// here, and that were not deleted here.
func (r *Registry) Lacking(name names.Topic, theirs []Ref) []Ref {
	known := r.cached(name).fingerprints()
	return slices.DeleteFunc(slices.Clone(theirs), func(ref Ref) bool {
		return slices.ContainsFunc(known, func(fingerprint []byte) bool { return bytes.Equal(fingerprint, ref.Fingerprint) })
	})
}

// fingerprints lists those of the deleted versions, then those of the present ones.
func (h head) fingerprints() [][]byte {
	all := slices.Clone(h.Deleted)
	for _, s := range h.Versions {
		all = append(all, s.Fingerprint)
	}
	return all
}

// Watch calls changed for each topic whose versions change. It must not block.
func (r *Registry) Watch(changed func(names.Topic)) (stop func()) {
	return r.heads.Watch(func(key string, _, _ meta.Item[head]) { changed(names.TopicAt(key[:len(key)-1])) })
}
