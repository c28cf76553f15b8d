"""Seeks, readers and compacted topics."""

import time

import pulsar
from pulsar.schema import StringSchema

from scope import Scope, check, equal, eventually, numbers, receives, rest, take


@check
def seek(s: Scope) -> None:
    ids = s.publish(numbers(0, 3))
    time.sleep(0.005)
    between = int(time.time() * 1000)
    s.publish(numbers(3, 6))
    consumer = s.consumer(start_message_id_inclusive=True)
    take(consumer, 6)
    for target, first in [(between, 3), (ids[2], 2), (pulsar.MessageId.earliest, 0)]:
        consumer.seek(target)
        receives(consumer, numbers(first, 6))


@check
def readers_from_any_position(s: Scope) -> None:
    equal([], s.read())
    s.publish(numbers(0, 2))
    s.publish_batch(numbers(2, 5))
    equal(numbers(0, 5), s.read())
    for i, message in enumerate(take(s.consumer(), 5)):
        equal(numbers(i + 1, 5), s.read(message.message_id()))
        equal(numbers(i, 5), s.read(message.message_id(), start_message_id_inclusive=True))
    equal([], s.read(pulsar.MessageId.latest))


@check
def last_message_id(s: Scope) -> None:
    consumer = s.consumer()
    equal(-1, consumer.get_last_message_id().entry_id())
    sent = s.publish(numbers(0, 2))[1]
    last = consumer.get_last_message_id()
    equal((sent.ledger_id(), sent.entry_id()), (last.ledger_id(), last.entry_id()))


def put(s: Scope, *pairs: str) -> None:
    """Sends each "key=value" under its key, in one batch. "key=" deletes the key."""
    producer = s.producer(batching_enabled=True, batching_max_publish_delay_ms=3_600_000)
    for pair in pairs:
        key, value = pair.split("=")
        producer.send_async(value and pair, lambda _result, _id: None, partition_key=key)
    producer.flush()


def compact(s: Scope) -> None:
    rest("PUT", f"{s.path}/compaction")
    eventually("SUCCESS", lambda: rest("GET", f"{s.path}/compaction")["status"])


@check
def compaction(s: Scope) -> None:
    put(s, "a=1", "b=1", "c=1")
    put(s, "a=2", "b=", "d=1")
    compact(s)
    put(s, "c=2")
    receives(s.consumer(is_read_compacted=True), ["c=1", "a=2", "d=1", "c=2"])
    equal(7, len(s.read()))


@check
def table_view(s: Scope) -> None:
    put(s, "a=1", "b=1", "a=2")
    compact(s)
    view = s.client.create_table_view(s.topic, schema=StringSchema())
    equal(("a=2", "b=1"), (view.get("a"), view.get("b")))
    put(s, "b=", "c=1")
    eventually(("a=2", None, "c=1"), lambda: (view.get("a"), view.get("b"), view.get("c")))
