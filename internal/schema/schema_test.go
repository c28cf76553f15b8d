package schema

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// record makes an Avro record of ints. A field whose name ends in "?" has a default.
func record(fields ...string) Schema {
	for i, f := range fields {
		fields[i] = `{"type":"int","name":"` + strings.Replace(f+`"}`, `?"`, `","default":0`, 1)
	}
	return Schema{Type: Avro, Data: []byte(`{"type":"record","name":"R","fields":[` + strings.Join(fields, ",") + `]}`)}
}

func as(kind Type, s Schema) Schema { return Schema{Type: kind, Data: s.Data} }

func native(t *testing.T, message string, files ...string) Schema {
	var set descriptorpb.FileDescriptorSet
	for _, name := range files {
		set.File = append(set.File, &descriptorpb.FileDescriptorProto{Name: &name, Package: new("p"), MessageType: []*descriptorpb.DescriptorProto{
			{Name: new("A"), NestedType: []*descriptorpb.DescriptorProto{{Name: new("B")}}},
		}})
	}
	encoded, err := proto.Marshal(&set)
	require.NoError(t, err)
	data, err := json.Marshal(map[string]any{"fileDescriptorSet": encoded, "rootMessageTypeName": message, "rootFileDescriptorName": "a"})
	require.NoError(t, err)
	return Schema{Type: ProtobufNative, Data: data}
}

func TestInvalid(t *testing.T) {
	for reason, s := range map[string]Schema{
		"not JSON":            {Type: JSON, Data: []byte("{")},
		"may not be a union":  {Type: Avro, Data: []byte(`["int"]`)},
		"takes no definition": {Type: "INT32", Data: []byte("x")},
		"no topic can have":   {Type: "TEXT"},
		"the limit is 524288": {Type: Avro, Data: make([]byte, MaxBytes+1)},
		"the properties have": {Type: String, Properties: map[string]string{"a": strings.Repeat("b", MaxPropertyBytes)}},
		"cut short":           {Type: KeyValue, Data: []byte{0, 0, 0, 9}},
		"the value, of type":  Separated(Schema{Type: String}, Schema{Type: Avro}),
		`a message "p.C"`:     native(t, "p.C", "a"),
	} {
		_, err := parse(s)
		require.ErrorIs(t, err, ErrInvalid)
		require.ErrorContains(t, err, reason)
	}
}

func TestKeyValueAsText(t *testing.T) {
	s := Separated(Schema{Type: String}, record("a"))
	text, err := s.Text()
	require.NoError(t, err)
	require.Equal(t, `{"key":"","value":`+string(record("a").Data)+`}`, text)
	back, err := FromText(KeyValue, text, s.Properties)
	require.NoError(t, err)
	require.Equal(t, s, back)
}

func TestEncoders(t *testing.T) {
	for _, c := range [][3]string{
		{"INT16", "-2", "fffe"}, {"BOOLEAN", "true", "01"}, {"FLOAT", "1", "3f800000"}, {"LOCAL_DATE", "1969-12-31", "ffffffffffffffff"},
		{"INSTANT", "1970-01-01T00:00:01.000000002Z", "000000000000000100000002"}, {"LOCAL_TIME", "00:00:00.000000016", "0000000000000010"},
	} {
		_, encode, err := Schema{Type: Type(c[0])}.Encoders()
		require.NoError(t, err)
		data, err := encode(c[1])
		require.NoError(t, err)
		require.Equal(t, c[2], hex.EncodeToString(data), c[0])
		_, err = encode("nonsense")
		require.Error(t, err)
	}
}

// brokers are two nodes' registries on one etcd.
type brokers struct{ a, b *Registry }

func (r brokers) topic(t *testing.T, configure func(*catalog.Config)) names.Topic {
	name := names.TopicAt("public/default/" + strings.ReplaceAll(t.Name(), "/", "."))
	require.NoError(t, r.a.catalog.CreateTopic(t.Context(), name, 2))
	require.NoError(t, r.a.catalog.ConfigureTopic(t.Context(), name, func(c *catalog.Config) error {
		configure(c)
		return nil
	}))
	return name
}

func plain(*catalog.Config) {}

func mustAdd(t *testing.T, r *Registry, name names.Topic, s Schema, want int64) {
	t.Helper()
	number, err := r.Add(t.Context(), name, s)
	require.NoError(t, err)
	require.Equal(t, want, number)
}

func TestRegistry(t *testing.T) {
	etcd := metatest.Start(t)
	open := func() *Registry {
		store := metatest.Connect(t, etcd)
		known, err := catalog.Open(t.Context(), store, "test")
		require.NoError(t, err)
		r, err := Open(t.Context(), store, known)
		require.NoError(t, err)
		return r
	}
	r := brokers{open(), open()}
	t.Run("without etcd", func(t *testing.T) {
		name := r.topic(t, plain)
		mustAdd(t, r.a, name, record("a"), 0)
		alone := open()
		require.NoError(t, alone.store.Close())
		stamp, err := alone.AdmitProducer(t.Context(), name, new(record("a")))
		require.NoError(t, err)
		require.Equal(t, Stamp(0), stamp)
		require.NoError(t, alone.AdmitConsumer(t.Context(), name, new(record("a")), nil))
		_, err = alone.AdmitProducer(t.Context(), name+"-plain", nil)
		require.NoError(t, err)
		_, err = alone.AdmitProducer(t.Context(), name, new(record("a", "b?")))
		require.ErrorIs(t, err, meta.ErrUnavailable)
	})
	for name, test := range map[string]func(*testing.T){
		"strategies": r.testStrategies, "types": r.testTypes, "concurrent": r.testConcurrent, "deletion": r.testDeletion,
		"clients": r.testClients, "shadow": r.testShadowTopic, "full": r.testFull,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (r brokers) testStrategies(t *testing.T) {
	// The history is {a, x}, then {a, b}. One letter for each candidate: y if it may follow.
	candidates := []Schema{record("a", "b"), record("a"), record("a", "b", "c"), record("a", "b", "c?"), record("a", "b?", "x?")}
	for rule, want := range map[string][2]string{ // as a new version, and as a consumer's
		"ALWAYS_COMPATIBLE": {"yyyyy", "yyyyy"}, "ALWAYS_INCOMPATIBLE": {"y----", "y----"},
		"BACKWARD": {"yy-yy", "yy-yy"}, "BACKWARD_TRANSITIVE": {"-y--y", "-y--y"},
		"FORWARD": {"y-yyy", "yy-yy"}, "FORWARD_TRANSITIVE": {"----y", "yy-yy"},
		"FULL": {"y--yy", "yy-yy"}, "FULL_TRANSITIVE": {"----y", "----y"},
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			name := r.topic(t, func(c *catalog.Config) { c.Policy.SchemaCompatibility = &rule })
			for _, s := range []Schema{record("a", "x"), record("a", "b")} {
				_, err := r.b.Import(t.Context(), name, s)
				require.NoError(t, err)
			}
			var got [2]string
			for _, s := range candidates {
				for i, err := range []error{r.a.Test(t.Context(), name, s), r.a.AdmitConsumer(t.Context(), name, &s, nil)} {
					if err == nil {
						got[i] += "y"
					} else if got[i] += "-"; !assert.ErrorIs(t, err, ErrIncompatible) {
						return
					}
				}
			}
			require.Equal(t, want, got)
		})
	}
}

func (r brokers) testTypes(t *testing.T) {
	text := Schema{Type: String}
	for i, c := range []struct {
		first, second Schema
		want          int64 // or -1 if it is refused
	}{
		{text, Schema{Type: "INT32"}, -1},
		{text, Schema{Type: String, Data: []byte("null")}, 1},
		{record("a"), as(JSON, record("a")), -1},
		{as(JSON, record("a")), as(JSON, record("b")), -1},
		{as(Protobuf, record("a")), as(Protobuf, record("b")), 1},
		{native(t, "p.A", "a", "b"), native(t, "p.A", "b", "a"), 0},
		{native(t, "p.A", "a"), native(t, "p.A", "a", "b"), 1},
		{native(t, "p.A", "a"), native(t, "p.A.B", "a"), -1},
		{Separated(text, record("a")), Separated(text, record("a", "b?")), 1},
		{Separated(record("a"), text), Separated(record("b"), text), -1},
		{Separated(text, text), Separated(text, Schema{Type: "INT32"}), -1},
		{Schema{Type: None}, record("a"), 1},
	} {
		name := names.TopicAt(fmt.Sprint("public/default/types-", i))
		mustAdd(t, r.a, name, c.first, 0)
		if c.want >= 0 {
			mustAdd(t, r.b, name, c.second, c.want)
		} else {
			_, err := r.b.Add(t.Context(), name, c.second)
			require.ErrorIs(t, err, ErrIncompatible, "case %d", i)
		}
	}
}

func (r brokers) testConcurrent(t *testing.T) {
	name := r.topic(t, plain)
	var running sync.WaitGroup
	for i := range 16 {
		running.Go(func() {
			pair, s := []*Registry{r.a, r.b}, record(fmt.Sprintf("f%d?", i/2))
			number, err := pair[i%2].Add(t.Context(), name.Partition(i%2), s)
			assert.NoError(t, err)
			found, err := pair[1-i%2].Get(t.Context(), name, number)
			assert.NoError(t, err)
			assert.Equal(t, s, found.Schema)
		})
	}
	running.Wait()
	all, err := r.b.List(t.Context(), name)
	require.NoError(t, err)
	require.Len(t, all, 8)
	require.EqualValues(t, 7, all[7].Number)
}

func (r brokers) testDeletion(t *testing.T) {
	ctx, name := t.Context(), r.topic(t, plain)
	gone := func(name names.Topic) {
		_, err := r.b.Get(ctx, name, 0)
		require.ErrorIs(t, err, ErrNotFound)
		bodies, err := r.b.bodies.Scan(ctx, name.Path()+"/")
		require.NoError(t, err)
		require.Empty(t, bodies)
	}
	mustAdd(t, r.b, name, record("a"), 0)
	number, err := r.a.Delete(ctx, name, false)
	require.NoError(t, err)
	require.EqualValues(t, 1, number)
	gone(name)
	mustAdd(t, r.b, name, record("b"), 2)
	_, err = r.a.Delete(ctx, name, true)
	require.NoError(t, err)
	mustAdd(t, r.b, name, record("c"), 0)

	mustAdd(t, r.b, name+"-sibling", record("c"), 0)
	require.NoError(t, r.a.catalog.DeleteTopic(ctx, name))
	gone(name)
	_, err = r.b.AdmitProducer(ctx, name, new(record("c")))
	require.ErrorIs(t, err, catalog.ErrTopicNotFound)
	_, err = r.b.Get(ctx, name+"-sibling", Latest)
	require.NoError(t, err)

	early := names.TopicAt("public/brief/early")
	_, err = r.b.Add(ctx, early, record("a"))
	require.ErrorIs(t, err, catalog.ErrNamespaceNotFound)
	require.NoError(t, r.a.catalog.CreateNamespace(ctx, early.Namespace(), catalog.Policies{}))
	mustAdd(t, r.b, early, record("a"), 0)
	require.NoError(t, r.a.catalog.DeleteNamespace(ctx, early.Namespace()))
	gone(early)
}

func (r brokers) testClients(t *testing.T) {
	ctx := t.Context()
	holds := func(messages bool) func() (bool, error) { return func() (bool, error) { return messages, nil } }
	name := names.TopicAt("public/strict/t")
	configure := func(autoUpdate bool) {
		require.NoError(t, r.a.catalog.ConfigureNamespace(ctx, name.Namespace(), func(c *catalog.Config) error {
			c.Policy.SchemaValidation, c.Policy.SchemaAutoUpdate = new(true), &autoUpdate
			return nil
		}))
	}
	require.NoError(t, r.a.catalog.CreateNamespace(ctx, name.Namespace(), catalog.Policies{}))
	require.NoError(t, r.a.catalog.CreateTopic(ctx, name, 0))
	configure(true)
	stamp, err := r.a.AdmitProducer(ctx, name, nil)
	require.NoError(t, err)
	require.Empty(t, stamp)
	require.ErrorIs(t, r.a.AdmitConsumer(ctx, name, new(record("a")), holds(true)), ErrIncompatible)
	require.NoError(t, r.b.AdmitConsumer(ctx, name, new(record("a")), holds(false)))
	for _, raw := range []*Schema{nil, {Type: None}} {
		_, err = r.a.AdmitProducer(ctx, name, raw)
		require.ErrorContains(t, err, "enforces validation")
	}

	configure(false)
	_, err = r.b.AdmitProducer(ctx, name, new(record("a", "b?")))
	require.ErrorContains(t, err, "does not let clients add")
	mustAdd(t, r.a, name, record("a", "b?"), 1)
	stamp, err = r.b.AdmitProducer(ctx, name, new(record("a", "b?")))
	require.NoError(t, err)
	require.Equal(t, Stamp(1), stamp)
}

func (r brokers) testShadowTopic(t *testing.T) {
	name := r.topic(t, plain)
	mustAdd(t, r.a, name, record("a"), 0)
	require.NoError(t, r.a.catalog.CreateShadowTopic(t.Context(), name+"-s", name, 2, true))
	found, err := r.b.Get(t.Context(), (name + "-s").Partition(1), Latest)
	require.NoError(t, err)
	require.Equal(t, record("a"), found.Schema)
	_, err = r.b.Delete(t.Context(), name+"-s", true)
	require.ErrorIs(t, err, catalog.ErrShadow)
}

func (r brokers) testFull(t *testing.T) {
	name := r.topic(t, plain)
	for i, full := range []head{{Versions: make([]stub, MaxVersions)}, {Versions: []stub{{Size: MaxTopicBytes}}}} {
		_, err := r.a.store.Commit(t.Context(), nil, r.a.heads.Put(name.Path()+"/", full))
		require.NoError(t, err)
		_, err = r.b.Import(t.Context(), name, record("a"))
		require.ErrorIs(t, err, ErrFull, "case %d", i)
	}

	require.NoError(t, r.a.catalog.CreateTenant(t.Context(), "greedy", catalog.Tenant{}))
	require.NoError(t, r.a.catalog.CreateNamespace(t.Context(), "greedy/ns", catalog.Policies{}))
	large, other := names.TopicAt("greedy/ns/large"), names.TopicAt("greedy/ns/other")
	_, err := r.a.store.Commit(t.Context(), nil, r.a.heads.Put(large.Path()+"/", head{Versions: []stub{{Size: MaxTenantBytes}}}))
	require.NoError(t, err)
	_, err = r.b.Add(t.Context(), other, record("a"))
	require.ErrorContains(t, err, "those of tenant greedy")
	_, err = r.b.Delete(t.Context(), large, false)
	require.NoError(t, err)
	mustAdd(t, r.b, other, record("a"), 0)
}
