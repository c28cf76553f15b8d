// Pipeline collects readings in one region, computes their means in another, and
// brings the results back. Each side knows only the URL of its own region.
//
//	go run ./examples/go/pipeline compute WEST_URL
//	go run ./examples/go/pipeline collect EAST_URL
package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
)

// readings are what each sensor has measured.
var readings = map[string]string{"boiler": "71 73 78", "cellar": "11 12 13", "roof": "18 21 27"}

func main() {
	roles := map[string]func(context.Context, pulsar.Client) error{"collect": collect, "compute": compute}
	if len(os.Args) != 3 || roles[os.Args[1]] == nil {
		log.Fatal("usage: pipeline collect|compute URL")
	}
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: os.Args[2]})
	if err != nil {
		log.Fatal(err)
	}
	err = roles[os.Args[1]](context.Background(), client)
	client.Close()
	if err != nil {
		log.Fatal(err)
	}
}

// collect publishes the readings, and prints each sensor's result once it is back.
func collect(ctx context.Context, client pulsar.Client) error {
	results, err := subscribe(client, "results", "collect")
	if err != nil {
		return err
	}
	defer results.Close()
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: "readings"})
	if err != nil {
		return err
	}
	defer producer.Close()
	for _, sensor := range slices.Sorted(maps.Keys(readings)) {
		if _, err := producer.Send(ctx, &pulsar.ProducerMessage{Key: sensor, Payload: []byte(readings[sensor])}); err != nil {
			return err
		}
	}
	for waiting := maps.Clone(readings); len(waiting) > 0; {
		result, err := results.Receive(ctx)
		if err != nil {
			return err
		}
		if _, ok := waiting[result.Key()]; ok {
			delete(waiting, result.Key())
			fmt.Printf("%s: mean %s\n", result.Key(), result.Payload())
		}
		if err := results.Ack(result); err != nil {
			return err
		}
	}
	return nil
}

// compute answers readings until it is stopped. It acknowledges one only after
// its result is stored, so a crash can repeat a result but never lose one.
func compute(ctx context.Context, client pulsar.Client) error {
	work, err := subscribe(client, "readings", "compute")
	if err != nil {
		return err
	}
	defer work.Close()
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: "results"})
	if err != nil {
		return err
	}
	defer producer.Close()
	for {
		reading, err := work.Receive(ctx)
		if err != nil {
			return err
		}
		result, err := mean(strings.Fields(string(reading.Payload())))
		if err != nil {
			return err
		}
		if _, err := producer.Send(ctx, &pulsar.ProducerMessage{Key: reading.Key(), Payload: fmt.Appendf(nil, "%.1f", result)}); err != nil {
			return err
		}
		if err := work.Ack(reading); err != nil {
			return err
		}
	}
}

func subscribe(client pulsar.Client, topic, name string) (pulsar.Consumer, error) {
	return client.Subscribe(pulsar.ConsumerOptions{
		Topic:                       topic,
		SubscriptionName:            name,
		Type:                        pulsar.Shared,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
}

func mean(values []string) (sum float64, _ error) {
	for _, text := range values {
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum / float64(len(values)), nil
}
