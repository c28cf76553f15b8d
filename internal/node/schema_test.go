package node

import (
	"net/http"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	personV0 = `{"type":"record","name":"Person","fields":[{"name":"name","type":"string"}]}`
	personV1 = `{"type":"record","name":"Person","fields":[{"name":"name","type":"string"},{"name":"age","type":"int","default":0}]}`
)

func (r *regions) testSchemas(t *testing.T, name names.Topic) {
	schemas := "/admin/v2/schemas/" + name.Path()
	write := func(at *Node, definition string, value map[string]any) {
		p, err := r.clients[at].CreateProducer(pulsar.ProducerOptions{Topic: string(name), Schema: pulsar.NewAvroSchema(definition, nil)})
		require.NoError(t, err)
		defer p.Close()
		_, err = p.Send(t.Context(), &pulsar.ProducerMessage{Value: value})
		require.NoError(t, err)
	}
	rest(t, r.west, http.MethodGet, schemas+"/schema", "", http.StatusNotFound)
	write(r.west, personV0, map[string]any{"name": "ada"})
	r.move(t, name, r.east, r.central)
	write(r.east, personV1, map[string]any{"name": "bob", "age": 7})

	options := pulsar.ConsumerOptions{Topic: string(name), SubscriptionName: "s", SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest}
	options.Schema = pulsar.NewStringSchema(nil)
	_, err := r.clients[r.west].Subscribe(options)
	require.ErrorContains(t, err, "IncompatibleSchema")
	options.Schema = pulsar.NewAvroSchema(personV1, nil)
	c, err := r.clients[r.west].Subscribe(options)
	require.NoError(t, err)
	defer c.Close()
	for version, want := range []map[string]any{{"name": "ada"}, {"name": "bob", "age": 7}} {
		var got map[string]any
		m := next(t, c)
		require.NoError(t, m.GetSchemaValue(&got))
		require.Equal(t, want, got)
		require.EqualValues(t, version, m.SchemaVersion()[7])
	}

	require.Contains(t, rest(t, r.central, http.MethodGet, schemas+"/schema", "", http.StatusOK), `"version":1,"type":"AVRO"`)
	rest(t, r.east, http.MethodPost, schemas+"/schema", `{"type":"STRING"}`, http.StatusConflict)
	rest(t, r.east, http.MethodPost, schemas+"/schema", `{"type":"AVRO","schema":"{"}`, http.StatusUnprocessableEntity)
	require.JSONEq(t, `{"version":-1}`, rest(t, r.east, http.MethodPost, schemas+"/version", `{"type":"STRING"}`, http.StatusOK))
	rest(t, r.east, http.MethodDelete, schemas+"/schema", "", http.StatusOK)
	require.JSONEq(t, `{"version":{"version":3}}`, rest(t, r.west, http.MethodPost, schemas+"/schema", `{"type":"STRING"}`, http.StatusOK))
}
