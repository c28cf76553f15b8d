package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/test/faults"
)

func TestWebSocketsAndSchemasOutliveTheOwner(t *testing.T) {
	t.Parallel()
	d := start(t, faults.ThreeRegions.Nodes...)
	east, central, west := d.Node("east"), d.Node("central"), d.Node("west")
	awaitHealth(t, east)
	longhaul(t, east, "topic", "create", orders)
	longhaul(t, east, "topic", "move", orders, "--to", east.Name)
	longhaul(t, east, "schema", "create", orders, "--type", "string")
	dial := func(at *demo.Node, kind, suffix string) *websocket.Conn {
		url := "ws" + strings.TrimPrefix(at.AdminURL, "http") + "/ws/v2/" + kind + "/persistent/public/default/" + orders + suffix
		conn, _, err := websocket.DefaultDialer.DialContext(patiently(t), url, nil)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(patience)))
		return conn
	}
	consumers := []*websocket.Conn{dial(west, "consumer", "/a"), dial(central, "consumer", "/b?subscriptionType=Key_Shared"), dial(central, "reader", "")}
	producer := dial(west, "producer", "?sendTimeoutMillis=0")

	// The owner dies with messages unconfirmed, deliveries unacked and acks unsaved.
	const count, ahead = 1500, 300
	for i := -ahead; i < count; i++ {
		if i+ahead < count {
			require.NoError(t, producer.WriteJSON(map[string]any{"payload": fmt.Append(nil, i+ahead), "key": "k"}))
		}
		if i < 0 {
			continue
		} else if i == count/3 {
			require.NoError(t, d.Kill(east.Name))
		}
		var receipt, got struct {
			Result, MessageID string
			Payload           []byte
		}
		require.NoError(t, producer.ReadJSON(&receipt))
		require.Equal(t, "ok", receipt.Result)
		for _, c := range consumers {
			require.NoError(t, c.ReadJSON(&got))
			require.Equal(t, []string{fmt.Sprint(i), receipt.MessageID}, []string{string(got.Payload), got.MessageID})
			require.NoError(t, c.WriteJSON(map[string]any{"messageId": got.MessageID}))
		}
	}
	require.NotEqual(t, east.Name, where(t, west, orders).Owner.Node)
	require.Equal(t, "STRING", ask[client.Schema](t, west, "schema", "describe", orders).Type)
}
