package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
)

const (
	maxSuspects = 1024
	// inquiries is how many suspects one pass looks into.
	inquiries = 16

	checkAccess = "Check that the server runs, that the bucket exists, and each broker's --s3-endpoint and AWS credentials."
)

// suspect is a segment whose object seemed to be missing or corrupt. Retention may
// just have deleted it, so it is reported only after a second look.
type suspect struct {
	segment log.Segment
	block   int
	// err is what the second look found, or nil before it.
	err   error
	since time.Time
}

func (s *Service) suspect(of *log.Segment, block int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.suspects[of.ID]; !known && len(s.suspects) < maxSuspects {
		s.suspects[of.ID] = suspect{segment: *of, block: block, since: time.Now()}
		s.follower.Poke()
	}
}

// noteRead takes the outcome of a reader's fetch, which ended at a block.
func (s *Service) noteRead(of *log.Segment, block int, err error) {
	if isDamage(err) {
		s.suspect(of, block)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.unread[of.Object.Place]
	t.note(err)
	s.unread[of.Object.Place] = t
}

// inquire looks at some suspects again, and reports whether any are left.
func (s *Service) inquire(ctx context.Context) (left bool) {
	s.mu.Lock()
	var some []suspect
	for _, x := range s.suspects {
		if some = append(some, x); len(some) == inquiries {
			break
		}
	}
	s.mu.Unlock()
	for _, x := range some {
		err := s.reread(ctx, &x.segment, x.block)
		s.mu.Lock()
		if err == nil {
			delete(s.suspects, x.segment.ID)
		} else if isDamage(err) || errors.Is(err, bucket.ErrNoBucket) {
			if x.err == nil {
				s.o.Logger.Error("an object is missing or corrupt", "segment", x.segment.ID, "error", err)
			}
			x.err = err
			s.suspects[x.segment.ID] = x
		}
		s.mu.Unlock()
	}
	return len(some) > 0
}

// reread returns nil if a block can be read, or its segment no longer needs the object.
func (s *Service) reread(ctx context.Context, of *log.Segment, block int) error {
	at, err := s.site(of.Object.Place)
	if err != nil {
		return err
	}
	blocks, err := at.readIndex(ctx, of)
	if err == nil && block != theIndex {
		err = at.readBlocks(ctx, of, blocks[block:block+1], func([]segment.Record) {})
	}
	if err == nil {
		return nil
	}
	sealed, listErr := s.logs.SealedOf(ctx, of.ID.Log)
	if listErr != nil || !slices.ContainsFunc(sealed, func(other log.Segment) bool { return other.ID == of.ID && objectKey(&other) == of.Object.Key }) {
		return listErr
	}
	return err
}

// Conditions reports what this node cannot move, read or delete, and why.
func (s *Service) Conditions() []health.Condition {
	s.mu.Lock()
	defer s.mu.Unlock()
	var conditions []health.Condition
	add := func(code string, severity health.Severity, since time.Time, problem, advice string) {
		conditions = append(conditions, health.Condition{Code: code, Severity: severity, Since: since, Problem: problem, Advice: advice})
	}

	var stuck, damaged int
	var longest *job
	for _, j := range s.jobs {
		if j.trouble.err != nil {
			if stuck++; longest == nil || j.trouble.since.Before(longest.trouble.since) {
				longest = j
			}
		}
	}
	if stuck > 0 {
		add(health.ColdMoveFailing, health.Warning, longest.trouble.since,
			fmt.Sprintf("%s cannot move cold segments to S3; %s: %v", english.Plural(stuck, "topic", ""), longest.topic.Name(), longest.trouble.err),
			checkAccess+" Nothing is lost: the segments stay on the stores, and move by themselves.")
	}
	for place, t := range s.unread {
		if t.current() {
			add(health.ColdReadFailing, health.Critical, t.since, fmt.Sprintf("readers are waiting for %s: %v", place, t.err),
				checkAccess+" Readers then go on where they stopped.")
		}
	}
	var oldest suspect
	for _, x := range s.suspects {
		if x.err != nil {
			if damaged++; damaged == 1 || x.since.Before(oldest.since) {
				oldest = x
			}
		}
	}
	if damaged > 0 {
		add(health.ColdObjectsDamaged, health.Critical, oldest.since,
			fmt.Sprintf("S3 has lost or corrupted %s; offsets %d to %d of %s: %v",
				english.Plural(damaged, "segment", ""), oldest.segment.FirstOffset, oldest.segment.End.Offset, s.o.Catalog.TopicOf(oldest.segment.ID.Log), oldest.err),
			"Restore the objects, and check the bucket's lifecycle rules. Readers stop at the damage until then, or until they seek past it.")
	}
	if s.undeleted.err != nil {
		add(health.ColdDeleteFailing, health.Warning, s.undeleted.since, fmt.Sprintf("objects that are no longer needed cannot be deleted: %v", s.undeleted.err),
			checkAccess+" They are then deleted by themselves.")
	}
	return conditions
}
