package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/longhaul-mq/longhaul/internal/schema/avro"
	"github.com/longhaul-mq/longhaul/internal/schema/show"
)

const (
	// maxProtobuf bounds a message, which can take a hundred times its size once opened.
	maxProtobuf = 256 << 10
	// parsingInfo is the property in which Java lists the fields of a Protobuf.
	parsingInfo = "__PARSING_INFO__"
)

func (p *parsed) protobufShower() shower {
	describe := p.nativeMessage
	if p.Type == Protobuf {
		describe = p.listedMessage
	}
	descriptor, err := describe()
	return func(out *show.JSON, data []byte) error {
		if err != nil {
			return err
		} else if len(data) > maxProtobuf {
			return fmt.Errorf("it is larger than %d KiB", maxProtobuf>>10)
		}
		message := dynamicpb.NewMessage(descriptor)
		if err := (proto.UnmarshalOptions{AllowPartial: true, RecursionLimit: avro.MaxDepth}).Unmarshal(data, message); err != nil {
			return err
		}
		showMessage(out, message)
		return nil
	}
}

func (p *parsed) nativeMessage() (protoreflect.MessageDescriptor, error) {
	var definition struct {
		Files []byte `json:"fileDescriptorSet"`
	}
	var set descriptorpb.FileDescriptorSet
	if err := cmp.Or(json.Unmarshal(p.Data, &definition), proto.Unmarshal(definition.Files, &set)); err != nil {
		return nil, err
	}
	return findMessage(&set, p.rootMessage)
}

// listedMessage describes a Protobuf, whose definition has no field numbers, by the list
// that Java adds. That has only the outermost fields, so inner messages stay bytes.
func (p *parsed) listedMessage() (protoreflect.MessageDescriptor, error) {
	var fields []struct {
		Number            int32
		Name, Type, Label string
	}
	if json.Unmarshal([]byte(p.Properties[parsingInfo]), &fields) != nil {
		return nil, errors.New("this PROTOBUF schema has no field numbers; one of type PROTOBUF_NATIVE would")
	}
	message := &descriptorpb.DescriptorProto{Name: new("Message")}
	for _, f := range fields {
		kind := cmp.Or(map[string]string{"MESSAGE": "BYTES", "GROUP": "BYTES", "ENUM": "INT32"}[f.Type], f.Type)
		message.Field = append(message.Field, &descriptorpb.FieldDescriptorProto{
			Name: &f.Name, Number: &f.Number,
			Type:  new(descriptorpb.FieldDescriptorProto_Type(descriptorpb.FieldDescriptorProto_Type_value["TYPE_"+kind])),
			Label: new(descriptorpb.FieldDescriptorProto_Label(descriptorpb.FieldDescriptorProto_Label_value[f.Label])),
		})
	}
	file := &descriptorpb.FileDescriptorProto{Name: new("listed.proto"), MessageType: []*descriptorpb.DescriptorProto{message}}
	return findMessage(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{file}}, message.GetName())
}

func findMessage(set *descriptorpb.FileDescriptorSet, name string) (protoreflect.MessageDescriptor, error) {
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return nil, err
	}
	found, _ := files.FindDescriptorByName(protoreflect.FullName(name))
	if message, ok := found.(protoreflect.MessageDescriptor); ok {
		return message, nil
	}
	return nil, fmt.Errorf("the schema has no message %.200q", name)
}

// showMessage writes the fields that are set, in the order of their numbers.
func showMessage(out *show.JSON, message protoreflect.Message) {
	var fields []protoreflect.FieldDescriptor
	for f := range message.Range {
		fields = append(fields, f)
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	out.Raw("{")
	for _, f := range fields {
		out.Next()
		out.Name(string(f.Name()))
		showField(out, f, message.Get(f))
	}
	if unknown := message.GetUnknown(); len(unknown) > 0 {
		out.Next()
		out.Name("(unknown fields)")
		out.Value([]byte(unknown))
	}
	out.Raw("}")
}

func showField(out *show.JSON, f protoreflect.FieldDescriptor, value protoreflect.Value) {
	if out.Full() {
		return
	}
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		showMessage(out, v)
	case protoreflect.List:
		out.Raw("[")
		for i := range v.Len() {
			out.Next()
			showField(out, f, v.Get(i))
		}
		out.Raw("]")
	case protoreflect.Map:
		var keys []protoreflect.MapKey
		for key := range v.Range {
			keys = append(keys, key)
		}
		slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return cmp.Compare(a.String(), b.String()) })
		out.Raw("{")
		for _, key := range keys {
			out.Next()
			out.Name(key.String())
			showField(out, f.MapValue(), v.Get(key))
		}
		out.Raw("}")
	case protoreflect.EnumNumber:
		if symbol := f.Enum().Values().ByNumber(v); symbol != nil {
			out.Value(string(symbol.Name()))
		} else {
			out.Value(v)
		}
	default:
		out.Value(v)
	}
}
