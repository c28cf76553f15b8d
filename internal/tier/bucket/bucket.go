// Package bucket is the little that tiering needs of S3, and a client for it.
//
// A call is one attempt: it neither retries nor has a time limit of its own. After
// an error that is none of those below, a write may or may not have happened, and
// may still happen. Buckets are safe for concurrent use.
package bucket

import (
	"context"
	"errors"
	"io"
)

// MinPart is the least size of each part of an upload but the last.
const MinPart = 5 << 20

// The errors that waiting is unlikely to cure.
var (
	ErrNoBucket = errors.New("the bucket does not exist")
	ErrNoObject = errors.New("the object does not exist")
	ErrShort    = errors.New("the object is shorter than it should be")
	ErrRefused  = errors.New("the request was refused")
)

// Upload is an object that is being written in parts.
type Upload struct{ Key, ID string }

// Bucket is one bucket of one server.
type Bucket interface {
	// Put writes an object, which appears whole or not at all.
	Put(ctx context.Context, key string, data []byte) error
	// Get reads exactly size bytes of an object, at least one.
	Get(ctx context.Context, key string, from, size int64) (io.ReadCloser, error)
	// Delete removes an object. It is no error if there is none.
	Delete(ctx context.Context, key string) error
	// List visits the objects whose keys have a prefix, until visit returns false.
	List(ctx context.Context, prefix string, visit func(key string, size int64) bool) error

	// Begin starts an upload.
	Begin(ctx context.Context, key string) (Upload, error)
	// PutPart writes a part, numbered from 1, and returns its tag.
	PutPart(ctx context.Context, u Upload, number int, data []byte) (tag string, err error)
	// Complete makes an object of the parts with these tags.
	Complete(ctx context.Context, u Upload, tags []string) error
	// Abort frees an upload's parts. It is no error if the upload has ended.
	Abort(ctx context.Context, u Upload) error
	// Uploads lists the unfinished uploads whose keys have a prefix.
	Uploads(ctx context.Context, prefix string) ([]Upload, error)
}
