package node

import (
	"context"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/metrics"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

const (
	// A node looks at its conditions every watchEvery. With very many topics it
	// pauses watchRatio times as long as a look takes, up to watchAtLeast.
	watchEvery, watchAtLeast = time.Second, 10 * time.Second
	watchRatio               = 200
	// surveyEvery is the pause between two looks at the links of all brokers.
	surveyEvery = 30 * time.Second
)

func (n *Node) openAudit(context.Context) (err error) {
	if n.audit, err = audit.Open(n.dir.join("audit"), n.dir.Name); err == nil {
		n.onClose(n.audit.Close)
	}
	return err
}

// observe starts the metrics, and the log of conditions.
func (n *Node) observe() {
	n.noticed.Store(new([]health.Condition))
	n.metrics.Attach(metrics.Options{
		Cluster: n.Cluster(), Version: Version, Memory: n.config.Memory, Clients: n.clients, Broker: n.broker, Guard: n.guard, Meta: n.meta, Nodes: n.nodes,
		Pilot: n.pilot, Proof: n.proof, Scheduler: n.scheduler, Store: n.store, Unready: n.unready,
		Conditions: func() []health.Condition { return *n.noticed.Load() },
	})
	n.background(n.watch)
}

// watch follows the conditions that this node knows of. Each of the others logs and
// exports its own, so it need not ask them.
func (n *Node) watch(ctx context.Context) {
	var surveyed []health.Condition
	for pause, lastSurvey := watchEvery, time.Now(); ; {
		if !alarm.Sleep(ctx, pause) {
			return
		}
		if time.Since(lastSurvey) >= surveyEvery {
			surveyed, lastSurvey = n.survey(), time.Now()
		}
		began := time.Now()
		found := health.Collect(n.sharedConditions, n.nodes.View().Conditions, n.links.Conditions, func() []health.Condition { return surveyed })
		pause = min(max(watchEvery, watchRatio*time.Since(began)), watchAtLeast)
		n.journal.Note(n.logger, found)
		n.noticed.Store(new(health.Fold(n.journal.Backdate(found))))
	}
}

// survey finds the one condition that takes the figures of every broker. Only the
// first live node asks for them.
func (n *Node) survey() []health.Condition {
	v := n.nodes.View()
	if live := v.Where(func(m *netmap.Node) bool { return m.Presence != netmap.Absent }); len(live) == 0 || live[0] != v.Self {
		return nil
	}
	return slices.DeleteFunc(n.proof.Conditions(), func(c health.Condition) bool { return c.Code != health.LinkFillingDisk })
}
