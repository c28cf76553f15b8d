package topic

import (
	"context"
	"errors"
)

// The errors of a backlog quota: one has producers wait, and one fails their sends.
var (
	ErrQuotaHold = errors.New("the topic's backlog is over its quota; publishing resumes when consumers catch up")
	ErrQuotaFail = errors.New("the topic's backlog is over its quota")
)

// admitProducer decides whether a producer may attach. One that was closed for
// want of room returns only when there is some.
func (t *Topic) admitProducer() error {
	if err := t.admit(runBytes, 0); err != nil {
		return err
	}
	t.share.Give(runBytes)
	return nil
}

// admit takes room for a run of so many bytes and messages, or says why its
// producer must go.
func (t *Topic) admit(size int, _ int64) error {
	if t.placement.Full() {
		return ErrFull
	}
	return t.share.TakeSoon(context.Background(), size)
}
