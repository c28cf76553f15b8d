"""The schema registry."""

from typing import Any

import pulsar
from pulsar.schema import AvroSchema, BytesSchema, Integer, JsonSchema, Record, String

from scope import HTTP_URL, Scope, check, equal, fails, receives, rest, superuser, take

ID: dict[str, Any] = {"name": "id", "type": "int"}
NOTE: dict[str, Any] = {"name": "note", "type": "string"}
OPTIONAL_NOTE: dict[str, Any] = NOTE | {"default": "none"}


class Order(Record):
    item: String = String()
    count: Integer = Integer()


def avro(*fields: dict[str, Any]) -> AvroSchema:
    return AvroSchema(None, {"type": "record", "name": "Event", "fields": list(fields)})


@check
def avro_json_and_string(s: Scope) -> None:
    for kind, schema in {"AVRO": AvroSchema(Order), "JSON": JsonSchema(Order)}.items():
        order = Order(item="tea", count=2)
        s.producer(topic=s.named(kind), schema=schema).send(order)
        receives(s.consumer(topic=s.named(kind), schema=schema), [order])
        equal(kind, rest("GET", f"schemas/{s.namespace}/{kind}/schema")["type"])
        with fails(pulsar.IncompatibleSchema):
            s.producer(topic=s.named(kind))
        with fails(pulsar.IncompatibleSchema):
            s.consumer(topic=s.named(kind), subscription_name="text")


@check
def evolution(s: Scope) -> None:
    s.producer(schema=avro(ID)).send({"id": 1})
    s.producer(schema=avro(ID, OPTIONAL_NOTE)).send({"id": 2, "note": "hello"})
    with fails(pulsar.IncompatibleSchema):
        s.producer(schema=avro(NOTE))
    # To decode the first message, the client must fetch the version that wrote it.
    for name, client in {"binary": s.client, "http": s.connect(HTTP_URL, superuser())}.items():
        s.client = client
        receives(s.consumer(schema=avro(ID, OPTIONAL_NOTE), subscription_name=name), [{"id": 1, "note": "none"}, {"id": 2, "note": "hello"}])


@check
def validation(s: Scope) -> None:
    s.publish(["typed"])
    s.producer(schema=BytesSchema()).send(b"raw")
    equal([b"typed", b"raw"], [message.data() for message in take(s.consumer(schema=BytesSchema()), 2)])
    s.policy("schemaValidationEnforced", True)
    with fails(pulsar.IncompatibleSchema):
        s.producer(schema=BytesSchema())
