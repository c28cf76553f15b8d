"""What clients see of policies."""

import pulsar

from scope import Scope, check, equal, eventually, fails, numbers, receives, rest, silence, takes_at_least


@check
def limits_on_clients(s: Scope) -> None:
    s.policy("maxProducersPerTopic", 1)
    s.policy("maxConsumersPerTopic", 1)
    producer, consumer = s.producer(), s.shared()
    with fails(pulsar.ProducerBusy):
        s.producer()
    with fails(pulsar.ConsumerBusy):
        s.shared()
    producer.send("still served")
    receives(consumer, ["still served"])


@check
def limit_on_unacked(s: Scope) -> None:
    s.policy("maxUnackedMessagesPerConsumer", 4)
    s.publish(numbers(0, 8))
    consumer = s.shared()
    held = receives(consumer, numbers(0, 4))
    silence(consumer)
    for message in held:
        consumer.acknowledge(message)
    receives(consumer, numbers(4, 8))


@check
def backlog_quota(s: Scope) -> None:
    def refused() -> bool:
        try:
            s.producer().close()
        except pulsar.ProducerBlockedQuotaExceededException:
            return True
        return False

    s.consumer().close()
    s.publish(["x" * 1000] * 10)
    s.policy("backlogQuota", {"limitSize": 5000, "policy": "producer_exception"})
    eventually(True, refused)
    rest("POST", f"{s.path}/subscription/sub/skip_all")
    eventually(False, refused)


@check
def time_to_live_and_retention(s: Scope) -> None:
    s.consumer().close()
    s.publish(numbers(0, 3))
    s.policy("messageTTL", 1)
    eventually(0, s.backlog)
    equal(numbers(0, 3), s.read())
    s.policy("retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    rest("PUT", f"{s.path}/unload")
    rest("POST", f"{s.path}/trim")
    eventually([], s.read)


@check
def rates(s: Scope) -> None:
    s.policy("publishRate", {"publishThrottlingRateInMsg": 5, "publishThrottlingRateInByte": -1})
    s.policy("dispatchRate", {"dispatchThrottlingRateInMsg": 5, "dispatchThrottlingRateInByte": -1, "ratePeriodInSecond": 1})
    with takes_at_least(2):
        s.publish(numbers(0, 25))
    with takes_at_least(2):
        receives(s.consumer(), numbers(0, 25))


@check
def auto_creation(s: Scope) -> None:
    s.policy("autoTopicCreation", {"allowAutoTopicCreation": False})
    with fails(pulsar.TopicNotFound):
        s.producer()
    s.policy("autoTopicCreation", {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 3})
    s.publish(["made"])
    equal(3, rest("GET", f"{s.path}/partitions")["partitions"])
