"""Publishes a message through one URL and consumes it through another."""

import argparse
from contextlib import closing

import pulsar


def connect(url: str) -> closing[pulsar.Client]:
    return closing(pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)))


def produce(url: str) -> None:
    with connect(url) as client:
        client.create_producer("hello").send(b"hello from Python")


def consume(url: str) -> None:
    with connect(url) as client:
        consumer = client.subscribe("hello", "printer", initial_position=pulsar.InitialPosition.Earliest)
        message = consumer.receive()
        print(message.data().decode())
        consumer.acknowledge(message)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("producer_url")
    parser.add_argument("consumer_url")
    arguments = parser.parse_args()
    produce(arguments.producer_url)
    consume(arguments.consumer_url)
