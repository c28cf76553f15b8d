"""What a producer can ask of a topic."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pulsar
from pulsar import ProducerAccessMode

from scope import HTTP_URL, PATIENCE, Scope, check, equal, eventually, fails, numbers, receives, rest, silence, superuser, take


@check
def chunking(s: Scope) -> None:
    values = ["0123456789" * 1_200_000, "small"]
    consumer = s.shared()
    producer = s.producer(chunking_enabled=True)
    for value in values:
        producer.send(value)
    for message in receives(consumer, values):
        consumer.acknowledge(message)
    eventually(0, s.backlog)


@check
def encryption(s: Scope) -> None:
    directory = os.environ["CHECK_ENCRYPTION_KEYS"]
    keys = pulsar.CryptoKeyReader(f"{directory}/rsa-public.pem", f"{directory}/rsa-private.pem")
    s.publish_batch(["first secret", "second secret"], encryption_key="key", crypto_key_reader=keys)
    receives(s.consumer(crypto_key_reader=keys), ["first secret", "second secret"])
    (sealed,) = take(s.consumer(subscription_name="keyless", crypto_failure_action=pulsar.ConsumerCryptoFailureAction.CONSUME), 1)
    assert b"secret" not in sealed.data()


@check
def exclusive_access(s: Scope) -> None:
    old = s.producer(access_mode=ProducerAccessMode.Exclusive)
    old.send("old")
    with fails(pulsar.ProducerFenced):
        s.producer(access_mode=ProducerAccessMode.Exclusive)
    with fails(pulsar.ProducerBusy):
        s.producer()
    usurper = s.producer(access_mode=ProducerAccessMode.ExclusiveWithFencing)
    with fails(pulsar.ProducerFenced):
        old.send("fenced")
    usurper.send("new")
    equal(["old", "new"], s.read())


@check
def wait_for_exclusive_access(s: Scope) -> None:
    first = s.producer(access_mode=ProducerAccessMode.WaitForExclusive)
    second = ThreadPoolExecutor().submit(s.producer, access_mode=ProducerAccessMode.WaitForExclusive)
    with fails(TimeoutError):
        second.result(1)
    first.send("first")
    first.close()
    second.result(PATIENCE).send("second")
    equal(["first", "second"], s.read())


@check
def deduplication(s: Scope) -> None:
    s.policy("deduplication", True)
    producer = s.producer(producer_name="p")
    for sequence in [0, 1, 1, 5, 3]:
        producer.send(str(sequence), sequence_id=sequence)
    producer.close()
    rest("PUT", f"{s.path}/unload")
    again = s.producer(producer_name="p")
    equal(5, again.last_sequence_id())
    again.send("6")
    equal(["0", "1", "5", "6"], s.read())


@check
def termination(s: Scope) -> None:
    s.publish(["last"])
    rest("POST", f"{s.path}/terminate")
    with fails(pulsar.TopicTerminated):
        s.producer()
    consumer = s.consumer()
    consumer.acknowledge(receives(consumer, ["last"])[0])
    eventually(0, s.backlog)


@check
def pattern_subscription(s: Scope) -> None:
    s.producer(topic=s.named("match-early")).send("early")
    consumer = s.consumer(topic=re.compile(s.named("match-.*")), pattern_auto_discovery_period=1)
    receives(consumer, ["early"])
    s.publish(["unmatched"])
    silence(consumer)


@check
def growing_partitions(s: Scope) -> None:
    rest("PUT", f"{s.path}/partitions", 2)
    rest("POST", f"{s.path}/partitions", 3)
    equal([f"{s.topic}-partition-{i}" for i in range(3)], s.client.get_topic_partitions(s.topic))
    s.publish(numbers(0, 6))
    equal(3, len({message.topic_name() for message in take(s.consumer(), 6)}))


@check
def non_persistent(s: Scope) -> None:
    producer = s.producer(topic="non-" + s.topic)
    producer.send("nobody listens")
    consumer = s.consumer(topic="non-" + s.topic)
    silence(consumer)
    producer.send("live")
    receives(consumer, ["live"])


@check
def http_lookup(s: Scope) -> None:
    rest("PUT", f"{s.path}/partitions", 2)
    s.client = s.connect(HTTP_URL, superuser())
    s.publish(["found"])
    receives(s.consumer(topic=re.compile(s.named("top.*"))), ["found"])
