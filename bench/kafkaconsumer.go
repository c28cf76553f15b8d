package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

// consume reads with a share group for Shared, and otherwise with a consumer
// group, of which one member gets the partition. Each poll acks the one before.
func (d *kafkaDriver) consume(ctx context.Context, j job, subscription string) (perf.Result, error) {
	shared := j.subscription == perf.Shared
	if shared {
		if err := d.shareFromStart(ctx, j, subscription); err != nil {
			return perf.Result{}, err
		}
	}
	clients := make([]*kgo.Client, j.consumers)
	defer func() {
		for _, c := range clients {
			if c != nil {
				c.Close()
			}
		}
	}()
	return receive(ctx, j, func(ctx context.Context, index int, got *deliveries) (err error) {
		options := []kgo.Opt{kgo.ConsumeTopics(kafkaTopics(j)...), kgo.FetchMaxPartitionBytes(int32(min(j.readAhead()*j.size, 4<<20)))}
		if shared {
			options = append(options, kgo.ShareGroup(subscription), kgo.ShareMaxRecords(2000))
		} else {
			options = append(options, kgo.ConsumerGroup(subscription),
				kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
					if len(assigned) > 0 {
						got.start()
					}
				}))
		}
		if clients[index], err = d.client(j, options...); err != nil {
			return err
		}
		for {
			fetches := clients[index].PollFetches(ctx)
			// The first group finds its coordinator still loading, and the client tries again.
			if err := fetches.Err(); err != nil && !kerr.IsRetriable(err) {
				return err
			}
			messages := 0
			for record := range fetches.RecordsAll() {
				if len(record.Value) > 0 { // not a primer
					messages++
				}
			}
			if messages > 0 {
				got.start()
				got.add(messages)
			}
		}
	})
}

// shareFromStart has a share group begin at a topic's first record.
func (d *kafkaDriver) shareFromStart(ctx context.Context, j job, group string) error {
	c, err := d.client(j)
	if err != nil {
		return err
	}
	defer c.Close()
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}
	response, err := request.RequestWith(ctx, c)
	if err != nil {
		return err
	}
	for _, resource := range response.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return fmt.Errorf("configuring the share group %s: %w", group, err)
		}
	}
	return nil
}
