"""What one check has to itself, and assertions."""

import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pulsar
from pulsar.schema import StringSchema

SERVICE_URL: str = os.environ["CHECK_SERVICE_URL"]
HTTP_URL: str = os.environ["CHECK_HTTP_URL"]
KEYS: str | None = os.environ.get("CHECK_KEYS")
TOKEN: str | None = os.environ.get("CHECK_TOKEN")
HEADERS: dict[str, str] = {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}

# Bounds each wait, in seconds. Only a hang should ever reach it.
PATIENCE: int = 60

Check = Callable[["Scope"], None]
CHECKS: dict[str, Check] = {}


def check(function: Check) -> Check:
    CHECKS[f"{function.__module__}.{function.__name__}"] = function
    return function


def rest(method: str, path: str, body: Any = None) -> Any:
    """Calls the REST API as a superuser. A relative path is under /admin/v2."""
    url = HTTP_URL + (path if path.startswith("/") else "/admin/v2/" + path)
    data = None if body is None else json.dumps(body).encode()
    while True:
        try:
            request = urllib.request.Request(url, data, HEADERS | {"Content-Type": "application/json"}, method=method)
            with urllib.request.urlopen(request, timeout=PATIENCE) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as refusal:
            if refusal.code != 307:  # The library follows it only for GET.
                raise RuntimeError(f"{method} {path}: {refusal.code} {refusal.read()!r}") from None
            url = refusal.headers["Location"]


class Scope:
    """A namespace, a topic in it, and a superuser's client."""

    def __init__(self, name: str) -> None:
        self.namespace: str = f"public/{name}"
        self.topic: str = self.named("topic")
        self.path: str = self.topic.replace("://", "/")
        self.clients: list[pulsar.Client] = []
        rest("PUT", f"namespaces/{self.namespace}")
        self.client: pulsar.Client = self.connect(SERVICE_URL, superuser())

    def __enter__(self) -> "Scope":
        return self

    def __exit__(self, *_: object) -> None:
        for client in self.clients:
            client.close()

    def connect(self, url: str, credentials: pulsar.Authentication | None, **options: Any) -> pulsar.Client:
        self.clients.append(pulsar.Client(url, credentials, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error), **options))
        return self.clients[-1]

    def named(self, name: str) -> str:
        return f"persistent://{self.namespace}/{name}"

    def policy(self, name: str, value: Any) -> None:
        rest("POST", f"namespaces/{self.namespace}/{name}", value)

    def producer(self, **options: Any) -> pulsar.Producer:
        return self.client.create_producer(**{"topic": self.topic, "schema": StringSchema()} | options)

    def consumer(self, **options: Any) -> pulsar.Consumer:
        defaults = {"topic": self.topic, "subscription_name": "sub", "schema": StringSchema(), "initial_position": pulsar.InitialPosition.Earliest}
        return self.client.subscribe(**defaults | options)

    def shared(self, **options: Any) -> pulsar.Consumer:
        return self.consumer(consumer_type=pulsar.ConsumerType.Shared, **options)

    def read(self, start: pulsar.MessageId = pulsar.MessageId.earliest, **options: Any) -> list[str]:
        """Reads for as long as the reader says that there is more."""
        reader = self.client.create_reader(self.topic, start, StringSchema(), **options)
        values: list[str] = []
        while reader.has_message_available():
            values.append(reader.read_next(PATIENCE * 1000).value())
        reader.close()
        return values

    def publish(self, values: list[str]) -> list[pulsar.MessageId]:
        producer = self.producer()
        ids = [producer.send(value) for value in values]
        producer.close()
        return ids

    def publish_batch(self, values: list[str], **options: Any) -> None:
        producer = self.producer(batching_enabled=True, batching_max_publish_delay_ms=3_600_000, **options)
        for value in values:
            producer.send_async(value, lambda _result, _id: None)
        producer.flush()
        producer.close()

    def subscription(self) -> dict[str, Any]:
        return rest("GET", f"{self.path}/stats")["subscriptions"]["sub"]

    def backlog(self) -> int:
        return self.subscription()["msgBacklog"]


def superuser() -> pulsar.Authentication | None:
    return pulsar.AuthenticationToken(TOKEN) if TOKEN else None


def numbers(start: int, end: int) -> list[str]:
    return [str(number) for number in range(start, end)]


def equal(want: object, got: object) -> None:
    assert want == got, f"expected {want!r:.500}, got {got!r:.500}"


def eventually(want: object, current: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while (got := current()) != want and time.monotonic() < deadline:
        time.sleep(0.2)
    equal(want, got)


@contextmanager
def fails(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"expected {kind.__name__}, but it succeeded")


@contextmanager
def takes_at_least(seconds: float) -> Iterator[None]:
    began = time.monotonic()
    yield
    assert time.monotonic() - began >= seconds, f"it took only {time.monotonic() - began} s"


def take(consumer: pulsar.Consumer, count: int) -> list[pulsar.Message]:
    return [consumer.receive(PATIENCE * 1000) for _ in range(count)]


def receives(consumer: pulsar.Consumer, values: list[Any]) -> list[pulsar.Message]:
    """Requires these values next, in order, and leaves them unacknowledged."""
    messages = take(consumer, len(values))
    equal(values, [message.value() for message in messages])
    return messages


def silence(consumer: pulsar.Consumer) -> None:
    with fails(pulsar.Timeout):
        consumer.receive(1000)
