"""Collects readings in one region, computes their means in another, and brings the results back.

Each side knows only the URL of its own region.
"""

import argparse
import signal
from contextlib import closing
from statistics import fmean

import pulsar

READINGS: dict[str, str] = {"boiler": "71 73 78", "cellar": "11 12 13", "roof": "18 21 27"}


def subscribe(client: pulsar.Client, topic: str, name: str) -> pulsar.Consumer:
    return client.subscribe(
        topic, name, consumer_type=pulsar.ConsumerType.Shared, initial_position=pulsar.InitialPosition.Earliest
    )


def collect(client: pulsar.Client) -> None:
    """Publishes the readings, and prints each sensor's result once it is back."""
    results = subscribe(client, "results", "collect")
    producer = client.create_producer("readings")
    for sensor, values in READINGS.items():
        producer.send(values.encode(), partition_key=sensor)
    waiting = set(READINGS)
    while waiting:
        result = results.receive()
        if (sensor := result.partition_key()) in waiting:
            waiting.remove(sensor)
            print(f"{sensor}: mean {result.data().decode()}")
        results.acknowledge(result)


def compute(client: pulsar.Client) -> None:
    """Answers readings until it is stopped.

    It acknowledges one only after its result is stored, so a crash can repeat a result but never lose one.
    """
    work = subscribe(client, "readings", "compute")
    producer = client.create_producer("results")
    while True:
        reading = work.receive()
        mean = fmean(float(value) for value in reading.data().split())
        producer.send(f"{mean:.1f}".encode(), partition_key=reading.partition_key())
        work.acknowledge(reading)


if __name__ == "__main__":
    roles = {"collect": collect, "compute": compute}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=roles)
    parser.add_argument("url")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Lets Ctrl-C end a receive that is waiting.
    with closing(pulsar.Client(arguments.url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))) as connected:
        roles[arguments.role](connected)
