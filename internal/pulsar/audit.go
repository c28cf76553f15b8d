package pulsar

import (
	"net/url"

	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// record puts a change to the consumer's subscription in the audit log. A reader's
// position is nobody else's business.
func (k *consumer) record(command pb.Command_Type, err error) {
	if !k.durable {
		return
	}
	outcome := audit.Done
	if err != nil {
		outcome = audit.Failed
		if code := codeOf(err); code == pb.Code_ConsumerBusy || code == pb.Code_NotAllowedError {
			outcome = audit.Refused
		}
	}
	k.conn.server.options.Audit.Add(audit.Record{
		Role: k.conn.id.Role, Address: k.conn.socket.RemoteAddr().String(), Via: "pulsar", Method: command.String(),
		Target: string(k.topicName) + "/subscription/" + url.PathEscape(k.subscription), Outcome: outcome,
	})
}
