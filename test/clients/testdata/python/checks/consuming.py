"""Acknowledgements, redelivery and the types of subscription."""

from datetime import timedelta

import pulsar
from pulsar import ConsumerType

from scope import Scope, check, equal, eventually, fails, numbers, receives, rest, silence, take, takes_at_least


@check
def batch_index_acks(s: Scope) -> None:
    s.publish_batch(numbers(0, 6))
    consumer = s.shared(batch_index_ack_enabled=True)
    messages = receives(consumer, numbers(0, 6))
    for i in [0, 2, 5]:
        consumer.acknowledge(messages[i])
    consumer.close()
    consumer = s.shared(batch_index_ack_enabled=True)
    for message in receives(consumer, ["1", "3", "4"]):
        consumer.acknowledge(message)
    eventually(0, s.backlog)


@check
def negative_acks(s: Scope) -> None:
    s.publish(["again"])
    consumer = s.shared(negative_ack_redelivery_delay_ms=100)
    for count in range(3):
        (message,) = receives(consumer, ["again"])
        equal(count, message.redelivery_count())
        consumer.negative_acknowledge(message)


@check
def ack_timeout(s: Scope) -> None:
    s.publish(["again"])
    equal([0, 1], [message.redelivery_count() for message in take(s.shared(unacked_messages_timeout_ms=10_000), 2)])


@check
def redeliver_all(s: Scope) -> None:
    s.publish(numbers(0, 4))
    consumer = s.consumer()
    consumer.acknowledge_cumulative(take(consumer, 4)[1])
    eventually(2, s.backlog)
    consumer.redeliver_unacknowledged_messages()
    receives(consumer, numbers(2, 4))


@check
def dead_letters(s: Scope) -> None:
    s.publish(["poison"])
    policy = pulsar.ConsumerDeadLetterPolicy(2, s.named("dead"), "keeper")
    consumer = s.shared(negative_ack_redelivery_delay_ms=100, dead_letter_policy=policy)
    for _ in range(3):
        consumer.negative_acknowledge(take(consumer, 1)[0])
    eventually(0, s.backlog)
    receives(s.consumer(topic=s.named("dead"), subscription_name="keeper", initial_position=pulsar.InitialPosition.Latest), ["poison"])


@check
def exclusive_and_failover(s: Scope) -> None:
    only = s.consumer()
    with fails(pulsar.ConsumerBusy):
        s.consumer()
    only.unsubscribe()
    first, second = (s.consumer(consumer_type=ConsumerType.Failover, consumer_name=name) for name in "ab")
    s.publish(numbers(0, 4))
    first.acknowledge_cumulative(take(first, 4)[1])
    first.close()
    receives(second, numbers(2, 4))


def publish_keyed(s: Scope, start: int, end: int) -> None:
    producer = s.producer()
    for i in range(start, end):
        producer.send_async(str(i), lambda _result, _id: None, partition_key=f"key-{i % 50}")
    producer.flush()


def require_split_by_key(consumers: list[pulsar.Consumer], start: int) -> None:
    """Requires a hundred messages, with each key's two at one consumer and in order."""
    seen: dict[str, list[tuple[int, int]]] = {}

    def gather() -> int:
        for at, consumer in enumerate(consumers):
            for message in consumer.batch_receive():
                seen.setdefault(message.partition_key(), []).append((at, int(message.data())))
        return sum(map(len, seen.values()))

    eventually(100, gather)
    for i in range(50):
        holder = seen[f"key-{i}"][0][0]
        equal([(holder, start + i), (holder, start + 50 + i)], seen[f"key-{i}"])
    equal({0, 1}, {pairs[0][0] for pairs in seen.values()})


@check
def key_shared_keeps_order_across_joins(s: Scope) -> None:
    first = s.consumer(consumer_type=ConsumerType.KeyShared)
    publish_keyed(s, 0, 50)
    held = take(first, 50)
    second = s.consumer(consumer_type=ConsumerType.KeyShared)
    publish_keyed(s, 50, 150)
    silence(second)
    for message in held:
        first.acknowledge(message)
    require_split_by_key([first, second], 50)


@check
def key_shared_sticky(s: Scope) -> None:
    def sticky(start: int, end: int) -> pulsar.Consumer:
        policy = pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=[(start, end)])
        return s.consumer(consumer_type=ConsumerType.KeyShared, key_shared_policy=policy)

    lower = sticky(0, 32767)
    with fails(pulsar.ConsumerAssignError):
        sticky(32767, 40000)
    publish_keyed(s, 0, 100)
    require_split_by_key([lower, sticky(32768, 65535)], 0)


@check
def delayed_delivery(s: Scope) -> None:
    consumer, producer = s.shared(), s.producer()
    producer.send("tomorrow", deliver_after=timedelta(days=1))
    with takes_at_least(2):
        producer.send("soon", deliver_after=timedelta(seconds=3))
        rest("PUT", f"{s.path}/unload")
        receives(consumer, ["soon"])
    producer.send("now")
    receives(consumer, ["now"])
