package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/longhaul-mq/longhaul/internal/schema/avro"
)

// readDescriptors checks a ProtobufNative definition. It returns it with the
// files sorted, because the Go client lists them in another order each time.
func (p *parsed) readDescriptors() (essence []byte, err error) {
	var definition struct {
		Files   []byte `json:"fileDescriptorSet"`
		Message string `json:"rootMessageTypeName"`
		File    string `json:"rootFileDescriptorName"`
	}
	if err := json.Unmarshal(p.Data, &definition); err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	if err := (proto.UnmarshalOptions{RecursionLimit: avro.MaxDepth}).Unmarshal(definition.Files, &set); err != nil {
		return nil, fmt.Errorf("fileDescriptorSet: %w", err)
	}
	if !slices.ContainsFunc(set.File, func(file *descriptorpb.FileDescriptorProto) bool {
		path := strings.TrimPrefix(definition.Message, file.GetPackage()+".")
		return file.GetName() == definition.File && hasMessage(file.MessageType, path)
	}) {
		return nil, fmt.Errorf("fileDescriptorSet has no file %.200q with a message %.200q", definition.File, definition.Message)
	}
	p.rootMessage = definition.Message
	slices.SortStableFunc(set.File, func(a, b *descriptorpb.FileDescriptorProto) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(fmt.Appendf(nil, "%q", p.rootMessage), &set)
}

func hasMessage(messages []*descriptorpb.DescriptorProto, path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	return slices.ContainsFunc(messages, func(m *descriptorpb.DescriptorProto) bool {
		return m.GetName() == name && (!nested || hasMessage(m.NestedType, rest))
	})
}
