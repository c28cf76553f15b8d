package main

import (
	"context"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

// consume pulls from a durable consumer. Shared acks each message, and Exclusive
// acks all up to the last of each read.
func (d *natsDriver) consume(ctx context.Context, j job, subscription string) (perf.Result, error) {
	each, policy := j.subscription == perf.Shared, "all"
	if each {
		policy = "explicit"
	}
	stream := streamName(j, 0)
	admin, err := d.dial(ctx, j)
	if err != nil {
		return perf.Result{}, err
	}
	defer admin.close()
	config := map[string]any{"durable_name": subscription, "ack_policy": policy, "max_ack_pending": -1}
	if _, err := admin.call("$JS.API.CONSUMER.CREATE."+stream+"."+subscription, map[string]any{"stream_name": stream, "config": config}); err != nil {
		return perf.Result{}, err
	}
	step := j.readAhead() / 2 // messages asked for at a time
	request := fmt.Sprintf(`{"batch":%d}`, step)
	return receive(ctx, j, func(ctx context.Context, _ int, got *deliveries) error {
		conn, err := d.dial(ctx, j)
		if err != nil {
			return err
		}
		defer conn.close()
		pull := fmt.Sprintf("PUB $JS.API.CONSUMER.MSG.NEXT.%s.%s %spull %d\r\n%s\r\n", stream, subscription, conn.inbox, len(request), request)
		got.start()
		for out, owed := []byte(nil), 2*step; ; {
			for ; owed >= step; owed -= step {
				out = append(out, pull...)
			}
			if len(out) > 0 {
				if _, err := conn.socket.Write(out); err != nil {
					return err
				}
			}
			out = out[:0]
			read := 0
			for more := true; more; read++ {
				if err := conn.next(); err != nil {
					return err
				}
				if more = conn.reader.Buffered() > j.size && read < step; each || !more {
					out = append(append(append(out, "PUB "...), conn.reply...), " 0\r\n\r\n"...)
				}
			}
			got.add(read)
			owed += read
		}
	})
}
