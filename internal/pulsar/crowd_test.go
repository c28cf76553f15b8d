package pulsar_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// More consumers than are resumed at a time share a connection whose output is full.
// Each gets everything, in order.
func testPausedCrowd(t *testing.T, r *rig, topic string) {
	const consumers, count = 200, 3
	crowd := connect(t, r.ServiceURL())
	for i := range uint64(consumers) {
		command := subscribeCommand(topic, &pb.Subscribe{})
		command.Subscribe.ConsumerId, command.Subscribe.Subscription = &i, new(strconv.FormatUint(i, 10))
		crowd.command(command)
		crowd.expect(pb.Command_SUCCESS)
		crowd.write((&wire.Flow{Consumer: i, Permits: count}).Append(nil))
	}
	producer := connect(t, r.ServiceURL()).produce(topic, &pb.Producer{})
	for i := range uint64(count) {
		producer.write(sendOf(i, strings.Repeat("x", 50<<10)))
		producer.receipt()
	}
	var due [consumers]int64
	for got := 0; got < consumers*count; {
		frame, err := crowd.next()
		require.NoError(t, err)
		if frame.Type == pb.Command_MESSAGE {
			var message wire.Message
			require.NoError(t, message.Parse(frame.Body))
			require.Equal(t, due[message.Consumer], message.ID.Entry)
			due[message.Consumer]++
			got++
		}
	}
}
