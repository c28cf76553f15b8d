// Hello publishes a message through one URL and consumes it through another.
//
//	go run ./examples/go/hello PRODUCER_URL CONSUMER_URL
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/apache/pulsar-client-go/pulsar"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: hello PRODUCER_URL CONSUMER_URL")
	}
	if err := produce(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
	if err := consume(context.Background(), os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func produce(ctx context.Context, url string) error {
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: url})
	if err != nil {
		return err
	}
	defer client.Close()
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: "hello"})
	if err != nil {
		return err
	}
	defer producer.Close()
	_, err = producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte("hello from Go")})
	return err
}

func consume(ctx context.Context, url string) error {
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: url})
	if err != nil {
		return err
	}
	defer client.Close()
	consumer, err := client.Subscribe(pulsar.ConsumerOptions{
		Topic:                       "hello",
		SubscriptionName:            "printer",
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	if err != nil {
		return err
	}
	defer consumer.Close()
	message, err := consumer.Receive(ctx)
	if err != nil {
		return err
	}
	fmt.Println(string(message.Payload()))
	return consumer.Ack(message)
}
