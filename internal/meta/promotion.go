package meta

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	tendInterval = 250 * time.Millisecond
	// maxVoters is as many as are useful. Further members stay learners, and
	// one of them steps in when a voter is removed.
	maxVoters = 7
)

// tend keeps this member's address on record and, while it leads, promotes learners.
func (e *Embedded) tend() {
	for alarm.Sleep(e.ctx, tendInterval) {
		ctx, cancel := context.WithTimeout(e.ctx, changeTimeout)
		err := e.recordPeerURL(ctx)
		if err == nil && e.server.Leader() == e.server.MemberID() {
			err = e.promote(ctx)
		}
		cancel()
		if err != nil {
			e.logger.Debug("etcd membership change will be tried again", "error", err)
		}
	}
}

func (e *Embedded) recordPeerURL(ctx context.Context) error {
	self := e.server.Cluster().Member(e.server.MemberID())
	if self == nil || e.peerURL == noPeerURL || slices.Equal(self.PeerURLs, []string{e.peerURL}) {
		return nil
	}
	url := e.peerURL
	if slices.ContainsFunc(e.server.Cluster().Members(), func(m *membership.Member) bool { return slices.Contains(m.PeerURLs, url) }) {
		// etcd gives no address to two members. The holder may be waiting for this one's
		// old address, as when the two have swapped, so step aside to one that nothing dials.
		url = fmt.Sprintf("https://%s.localhost:0", self.ID)
	}
	if slices.Equal(self.PeerURLs, []string{url}) {
		return nil
	}
	self.PeerURLs = []string{url}
	_, err := e.server.UpdateMember(ctx, *self)
	return err
}

// promotions returns how many of the ready learners should become voters. It
// aims only at odd numbers: two voters stop when either fails, and four
// survive no more failures than three.
func promotions(voters, ready int) int {
	goal := min(voters+ready, maxVoters)
	return max(0, goal-1+goal%2-voters)
}

func (e *Embedded) promote(ctx context.Context) error {
	var learners []*membership.Member
	var urls []string
	voters := 0
	for _, m := range e.server.Cluster().Members() {
		if m.IsLearner {
			learners, urls = append(learners, m), append(urls, m.PeerURLs[0])
		} else {
			voters++
		}
	}
	if promotions(voters, len(learners)) == 0 {
		return nil
	}
	committed := e.server.CommittedIndex()
	var ready []*membership.Member
	for i, status := range askStatus(ctx, urls, e.clientTLS) {
		if status.GetHeader().GetMemberId() == uint64(learners[i].ID) && status.RaftIndex >= committed {
			ready = append(ready, learners[i])
		}
	}
	for _, m := range ready[:promotions(voters, len(ready))] {
		if _, err := e.server.PromoteMember(ctx, uint64(m.ID)); err != nil {
			return err
		}
		e.logger.Info("metadata learner became a voter", "peer_url", m.PeerURLs[0])
	}
	return nil
}
