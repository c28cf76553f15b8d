package meta

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// changeTimeout bounds one attempt to change the membership. Raft drops a
	// change without a word while another is under way.
	changeTimeout = 3 * time.Second
	statusTimeout = changeTimeout / 2

	joinersTable = "meta-joiners"
)

// Member is one member of etcd.
type Member struct {
	ID      uint64 `json:"id,string"`
	Name    string `json:"name"`
	PeerURL string `json:"peer_url"`
	// Learner is set until the member has a vote.
	Learner bool `json:"learner"`
	// Started is set once the member has run and caught up.
	Started bool `json:"started"`
}

// Join is what a new member needs for its first start.
type Join struct {
	ClusterID uint64 `json:"cluster_id,string"`
	MemberID  uint64 `json:"member_id,string"`
	// Started is set if the member has run before. It must then still have its
	// data: a voter that has forgotten its promises could lose writes.
	Started bool `json:"started"`
}

// joiners holds names by peer URL. etcd learns a name only from its member,
// up to several seconds after that has started.
func (s *Store) joiners() *Table[string] { return NewTable[string](s, joinersTable) }

// Members lists etcd's members by name, linearizably.
func (s *Store) Members(ctx context.Context) ([]Member, error) {
	members, _, err := s.members(ctx)
	return members, err
}

func (s *Store) members(ctx context.Context) (members []Member, clusterID uint64, err error) {
	list, err := request[*pb.MemberListResponse]{
		attempt: func(ctx context.Context, r *route) (*pb.MemberListResponse, error) {
			return invoke(ctx, r, r.cluster.MemberList, &pb.MemberListRequest{Linearizable: true})
		},
	}.run(ctx, s)
	if err != nil {
		return nil, 0, err
	}
	for _, m := range list.Members {
		member := Member{ID: m.ID, Name: m.Name, PeerURL: m.PeerURLs[0], Learner: m.IsLearner, Started: m.Name != "" || !m.IsLearner}
		if m.Name == "" {
			joiner, err := s.joiners().Fetch(ctx, member.PeerURL)
			if err != nil && !errors.Is(err, ErrNotFound) {
				return nil, 0, err
			}
			member.Name = joiner.Value
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members, list.Header.ClusterId, nil
}

// AddLearner admits a member without a vote to a cluster of embedded members,
// and returns its EmbeddedOptions.Join. Asking again gives the same member. It
// returns ErrExists if another member has the name or the URL.
//
// The leader promotes learners that have caught up, as soon as that makes an
// odd number of voters.
func (s *Store) AddLearner(ctx context.Context, name, peerURL string) (Join, error) {
	peerURL, err := canonicalPeerURL(peerURL)
	if err != nil {
		return Join{}, err
	}
	if name == "" {
		return Join{}, errors.New("a member needs a name")
	}
	for {
		members, clusterID, err := s.members(ctx)
		if err != nil {
			return Join{}, err
		}
		for _, m := range members {
			switch {
			case m.Name == name && m.PeerURL == peerURL:
				return Join{ClusterID: clusterID, MemberID: m.ID, Started: m.Started}, nil
			case m.Name == name || m.PeerURL == peerURL:
				return Join{}, fmt.Errorf("member %s at %s: %w", m.Name, m.PeerURL, ErrExists)
			case m.PeerURL == noPeerURL:
				return Join{}, fmt.Errorf("member %s has no peer address, so nobody can join it", m.Name)
			}
		}
		if _, err := s.Commit(ctx, nil, s.joiners().Put(peerURL, name)); err != nil {
			return Join{}, err
		}
		r, _ := s.routes.preferred()
		s.tryChange(ctx, r, func(ctx context.Context) error {
			_, err := invoke(ctx, r, r.cluster.MemberAdd, &pb.MemberAddRequest{PeerURLs: []string{peerURL}, IsLearner: true})
			return err
		})
	}
}

// tryChange makes one attempt. Only the next member list tells whether it worked.
func (s *Store) tryChange(ctx context.Context, r *route, change func(context.Context) error) {
	bounded, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	if err := change(bounded); err != nil {
		s.logger.Debug("etcd membership change will be checked and tried again", "member", r.url, "error", err)
		alarm.Sleep(ctx, retryInterval)
	}
}

// RemoveMember takes an embedded member out of the cluster, after moving the
// leadership off it. Its Embedded stops, and its Store goes on through the
// other voters. RemoveMember returns ErrNotFound for an unknown name, and
// refuses if the voters that would remain have no running majority.
func (s *Store) RemoveMember(ctx context.Context, name string) error {
	var target Member
	for {
		members, err := s.Members(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(members, func(m Member) bool { return m.Name == name })
		switch {
		case i < 0 && target.ID == 0:
			return fmt.Errorf("member %s: %w", name, ErrNotFound)
		case i < 0 || target.ID != 0 && members[i].ID != target.ID:
			return s.joiners().Delete(ctx, target.PeerURL)
		}
		target = members[i]
		remaining := slices.DeleteFunc(members, func(m Member) bool { return m.Learner || m.ID == target.ID })
		if err := s.tryRemoval(ctx, target, remaining); err != nil {
			return err
		}
	}
}

// tryRemoval takes the next step towards removing target. It returns an error
// only if the removal must not happen.
func (s *Store) tryRemoval(ctx context.Context, target Member, remaining []Member) error {
	if len(remaining) == 0 {
		return fmt.Errorf("member %s is the only voter, and cannot be removed", target.Name)
	}
	urls := make([]string, len(remaining))
	for i, m := range remaining {
		urls[i] = m.PeerURL
	}
	var running []Member
	leads := false
	for i, status := range askStatus(ctx, urls, s.routes.tls) {
		if status.GetHeader().GetMemberId() == remaining[i].ID {
			running = append(running, remaining[i])
			leads = leads || status.Leader == target.ID
		}
	}
	if ctx.Err() != nil {
		return s.unavailable(ctx)
	}
	if len(running) <= len(remaining)/2 {
		return fmt.Errorf("removing member %s would stop the cluster: only %d of the other %d voters answer; start or remove those first",
			target.Name, len(running), len(remaining))
	}
	via := running[0]
	if leads {
		via = target
	}
	r, err := dial(via.PeerURL, s.routes.tls)
	if err != nil {
		return err
	}
	defer r.close()
	s.tryChange(ctx, r, func(ctx context.Context) (err error) {
		if leads {
			_, err = pb.NewMaintenanceClient(r.conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: running[0].ID})
		} else {
			_, err = r.cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: target.ID})
		}
		return err
	})
	return nil
}

// askStatus asks several members at once. One that does not answer gives nil.
func askStatus(ctx context.Context, urls []string, config *tls.Config) []*pb.StatusResponse {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	answers := make([]*pb.StatusResponse, len(urls))
	var asking sync.WaitGroup
	for i, url := range urls {
		asking.Go(func() {
			if r, err := dial(url, config); err == nil {
				defer r.close()
				answers[i], _ = pb.NewMaintenanceClient(r.conn).Status(ctx, &pb.StatusRequest{})
			}
		})
	}
	asking.Wait()
	return answers
}
