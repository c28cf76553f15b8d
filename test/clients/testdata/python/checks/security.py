"""TLS, each way to authenticate, and permissions."""

import json
import os
import time
import urllib.request

import pulsar
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from scope import HTTP_URL, KEYS, Scope, check, equal, eventually, fails, numbers, receives, rest

TLS_URL: str = os.environ["CHECK_TLS_URL"]
HTTPS_URL: str = os.environ["CHECK_HTTPS_URL"]
ISSUER: str = os.environ["CHECK_ISSUER"]


def token(key: str, seconds: int = 3600) -> str:
    """A token of role app that is signed with the given key: secret, public-key, oidc or unknown."""
    with urllib.request.urlopen(f"{ISSUER}/mint?key={key}&role=app&seconds={seconds}") as answer:
        return answer.read().decode()


def log_in(s: Scope, credentials: pulsar.Authentication | None, url: str = TLS_URL, **options: int) -> None:
    s.client = s.connect(url, credentials, tls_trust_certs_file_path=f"{KEYS}/ca.pem", tls_validate_hostname=True, **options)


def admits(s: Scope, credentials: pulsar.Authentication) -> None:
    """Requires that the credentials give role app, and no more, on both TLS listeners."""
    s.policy("permissions/app", ["produce", "consume"])
    for url in [HTTPS_URL, TLS_URL]:
        log_in(s, credentials, url)
        consumer = s.consumer()
        s.publish([url])
        consumer.acknowledge(receives(consumer, [url])[0])
        consumer.close()
    with fails(pulsar.AuthorizationError):
        s.producer(topic="elsewhere")


@check
def client_certificate(s: Scope) -> None:
    admits(s, pulsar.AuthenticationTLS(f"{KEYS}/client.pem", f"{KEYS}/client-key.pem"))


@check
def token_with_secret(s: Scope) -> None:
    admits(s, pulsar.AuthenticationToken(token("secret")))


@check
def token_with_public_key(s: Scope) -> None:
    admits(s, pulsar.AuthenticationToken(token("public-key")))


@check
def open_id_connect(s: Scope) -> None:
    admits(s, pulsar.AuthenticationOauth2(json.dumps({"issuer_url": ISSUER, "private_key": f"{KEYS}/oauth2.json", "audience": "longhaul"})))


@check
def password(s: Scope) -> None:
    admits(s, pulsar.AuthenticationBasic("app", "open sesame"))


@check
def bad_credentials(s: Scope) -> None:
    s.policy("permissions/app", ["produce", "consume"])
    for credentials in [None, pulsar.AuthenticationBasic("app", "wrong"), pulsar.AuthenticationToken(token("unknown")), pulsar.AuthenticationToken(token("secret", -3600))]:
        log_in(s, credentials, operation_timeout_seconds=3)
        # The client takes a refused CONNECT for a broken connection, and tries until its timeout.
        with fails(pulsar.PulsarException):
            s.producer()
    equal([], rest("GET", f"persistent/{s.namespace}"))


@check
def refresh_keeps_the_connection(s: Scope) -> None:
    def address() -> str:
        return rest("GET", f"{s.path}/stats")["publishers"][0]["address"]

    s.policy("permissions/app", ["produce"])
    log_in(s, pulsar.AuthenticationToken(lambda: token("secret", 6)))
    producer = s.producer()
    before = address()
    for value in numbers(0, 9):
        producer.send(value)
        time.sleep(1)
    equal(before, address())


@check
def expiry_ends_the_connection(s: Scope) -> None:
    s.policy("permissions/app", ["produce"])
    log_in(s, pulsar.AuthenticationToken(token("secret", 10)))
    eventually(False, s.producer().is_connected)


@check
def websockets_need_rights(s: Scope) -> None:
    def status(path: str, query: str) -> int:
        try:
            with connect(f"{HTTP_URL.replace('http', 'ws', 1)}/ws/v2/{path}{query}"):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    s.policy("permissions/app", ["produce"])
    mine = f"?token={token('secret')}"
    equal([401, 101], [status(f"producer/{s.path}", query) for query in ["", mine]])
    equal([403, 403], [status(path, mine) for path in [f"consumer/{s.path}/sub", f"reader/{s.path}"]])
