"""The WebSocket API and REST produce."""

import base64
import json
from typing import Any
from urllib.parse import urlencode

import pulsar
from pulsar.schema import BytesSchema
from websockets.sync.client import ClientConnection, connect

from scope import HEADERS, HTTP_URL, PATIENCE, Scope, check, equal, eventually, fails, numbers, receives, rest, take


def dial(path: str, **query: Any) -> ClientConnection:
    return connect(f"{HTTP_URL.replace('http', 'ws', 1)}/ws/v2/{path}?{urlencode(query)}", additional_headers=HEADERS, open_timeout=PATIENCE)


def say(socket: ClientConnection, **frame: Any) -> None:
    socket.send(json.dumps(frame))


def hear(socket: ClientConnection) -> dict[str, Any]:
    return json.loads(socket.recv(PATIENCE))


def hears(socket: ClientConnection, values: list[str]) -> list[dict[str, Any]]:
    frames = [hear(socket) for _ in values]
    equal(values, [base64.b64decode(frame["payload"]).decode() for frame in frames])
    return frames


def quiet(socket: ClientConnection) -> None:
    with fails(TimeoutError):
        socket.recv(1)


@check
def produce(s: Scope) -> None:
    rest("PUT", f"{s.path}/partitions", 2)
    payload = bytes(range(256))
    with dial(f"producer/{s.path}", producerName="web") as socket:
        say(socket, payload="not base64!", context="bad")
        reply = hear(socket)
        assert reply["result"].startswith("send-error") and reply["context"] == "bad", reply
        say(socket, payload=base64.b64encode(payload).decode(), key="k", properties={"city": "東京"}, context="good")
        reply = hear(socket)
    equal(("ok", "good"), (reply["result"], reply["context"]))
    (message,) = take(s.consumer(schema=BytesSchema()), 1)
    equal((payload, "k", {"city": "東京"}), (message.data(), message.partition_key(), message.properties()))
    sent, got = pulsar.MessageId.deserialize(base64.b64decode(reply["messageId"])), message.message_id()
    equal((got.ledger_id(), got.entry_id(), got.partition()), (sent.ledger_id(), sent.entry_id(), sent.partition()))


@check
def consume_within_window(s: Scope) -> None:
    with dial(f"consumer/{s.path}/sub", receiverQueueSize=2) as socket:
        s.publish_batch(numbers(0, 4), compression_type=pulsar.CompressionType.LZ4)
        for start in [0, 2]:
            frames = hears(socket, numbers(start, start + 2))
            quiet(socket)
            for frame in frames:
                say(socket, messageId=frame["messageId"])
        eventually(0, s.backlog)


@check
def pull_mode(s: Scope) -> None:
    with dial(f"consumer/{s.path}/sub", pullMode="true") as socket:
        s.publish(numbers(0, 3))
        quiet(socket)
        say(socket, type="permit", permitMessages=2)
        hears(socket, numbers(0, 2))
        quiet(socket)


@check
def negative_acks_and_dead_letters(s: Scope) -> None:
    dead = s.consumer(topic=s.named("dead"))
    with dial(f"consumer/{s.path}/sub", subscriptionType="Shared", negativeAckRedeliveryDelay=100, maxRedeliverCount=1, deadLetterTopic=s.named("dead")) as socket:
        s.publish(["poison"])
        for count in range(2):
            (frame,) = hears(socket, ["poison"])
            equal(count, frame["redeliveryCount"])
            say(socket, type="negativeAcknowledge", messageId=frame["messageId"])
        receives(dead, ["poison"])
        eventually(0, s.backlog)


@check
def ack_timeout(s: Scope) -> None:
    with dial(f"consumer/{s.path}/sub", subscriptionType="Shared", ackTimeoutMillis=1000) as socket:
        s.publish(["again"])
        hears(socket, ["again", "again"])


@check
def end_of_topic(s: Scope) -> None:
    with dial(f"consumer/{s.path}/sub") as socket:

        def ended() -> bool:
            say(socket, type="isEndOfTopic")
            return hear(socket)["endOfTopic"]

        s.publish(["last"])
        say(socket, messageId=hears(socket, ["last"])[0]["messageId"])
        equal(False, ended())
        rest("POST", f"{s.path}/terminate")
        eventually(True, ended)


@check
def read(s: Scope) -> None:
    s.publish(numbers(0, 3))
    with dial(f"reader/{s.path}", messageId="earliest") as socket:
        first = hears(socket, numbers(0, 3))[0]
    with dial(f"reader/{s.path}", messageId=first["messageId"]) as socket:
        hears(socket, numbers(1, 3))
    with dial(f"reader/{s.path}") as socket:
        s.publish(["new"])
        hears(socket, ["new"])


@check
def rest_produce(s: Scope) -> None:
    rest("PUT", f"{s.path}/partitions", 2)
    body = {"producerName": "curl", "messages": [{"payload": "東京", "key": "k", "properties": {"a": "1"}, "eventTime": 1234}, {"payload": "second"}]}
    reply = rest("POST", f"/topics/{s.path}/partitions/1", body)
    equal([0, 0], [result["errorCode"] for result in reply["messagePublishResults"]])
    message = receives(s.consumer(topic=s.topic + "-partition-1"), ["東京", "second"])[0]
    equal(("k", {"a": "1"}, 1234), (message.partition_key(), message.properties(), message.event_timestamp()))
