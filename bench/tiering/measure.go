package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/perf"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/test/seaweed"
)

const (
	topic = names.Topic("persistent://public/default/history")
	// fillRate, in bytes a second, lets segments go cold while the topic grows.
	fillRate = 100e6
	// patience bounds each wait.
	patience = 2 * time.Minute
)

// result has the median seconds for the same messages, fetched in two ways.
type result struct {
	Workload string  `json:"workload"`
	Messages int64   `json:"messages"`
	Objects  int     `json:"objects"`
	Bytes    int64   `json:"object_bytes"`
	Download float64 `json:"download_seconds"`
	ReadBack float64 `json:"read_back_seconds"`
}

// trial is one workload's node and data. The workload's name is its prefix in the bucket.
type trial struct {
	*settings
	workload
	program, dir string
	s3           *seaweed.Server
	messages     int64
}

func (s *settings) measure(ctx context.Context, program, scratch string, s3 *seaweed.Server, w workload) (r result, err error) {
	t := &trial{settings: s, workload: w, program: program, s3: s3, messages: s.mebibytes << 20 / int64(w.size*w.batch) * int64(w.batch)}
	if t.dir, err = os.MkdirTemp(scratch, w.name); err != nil {
		return r, err
	}
	defer os.RemoveAll(t.dir)
	s.log.Info("filling", "workload", w.name)
	if err := t.withNode(ctx, t.fill); err != nil {
		return r, err
	}
	objects, err := t.s3.Objects(ctx, w.name)
	if err != nil {
		return r, err
	}
	r = result{Workload: w.name, Messages: t.messages, Objects: len(objects)}
	for _, size := range objects {
		r.Bytes += size
	}
	s.log.Info("offloaded", "objects", r.Objects, "bytes", r.Bytes)
	downloads, reads := make([]float64, s.runs), make([]float64, s.runs)
	for run := range s.runs {
		if err := t.withNode(ctx, func(ctx context.Context, serviceURL string, _ *client.Client) (err error) {
			if downloads[run], err = t.download(ctx, slices.Sorted(maps.Keys(objects))); err != nil {
				return err
			}
			reads[run], err = t.readBack(ctx, serviceURL, fmt.Sprint("run-", run))
			return err
		}); err != nil {
			return r, err
		}
		s.log.Info("measured", "download_seconds", downloads[run], "read_back_seconds", reads[run])
	}
	slices.Sort(downloads)
	slices.Sort(reads)
	r.Download, r.ReadBack = downloads[s.runs/2], reads[s.runs/2]
	return r, nil
}

// withNode starts a node on the trial's data, and kills it after some work.
func (t *trial) withNode(ctx context.Context, work func(ctx context.Context, serviceURL string, api *client.Client) error) error {
	node, err := peers.LonghaulStandalone(t.program, "--s3-endpoint", t.s3.Endpoint)
	if err != nil {
		return err
	}
	server, ctx, err := peers.Start(ctx, node.Command, t.dir)
	if err != nil {
		return err
	}
	api := client.New("http://" + peers.Loopback(node.AdminPort))
	err = await(ctx, func() error {
		_, err := api.Topics(ctx, topic.Namespace())
		return err
	})
	if err == nil {
		err = work(ctx, "pulsar://"+peers.Loopback(node.Port), api)
	}
	return server.Stop(err)
}

// await tries until there is no error.
func await(ctx context.Context, try func() error) error {
	for giveUp := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil || ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
	}
}

// fill publishes ten times the hot allowance. It then offloads the hot tenth as well, so that
// the objects hold all that is read back.
func (t *trial) fill(ctx context.Context, serviceURL string, api *client.Client) error {
	policies := policy.Settings{ColdTo: new("s3://" + seaweed.Bucket + "/" + t.name), HotBytes: new(t.mebibytes << 20 / 10)}
	if err := api.SetPolicies(ctx, client.OfNamespace(topic.Namespace()), policies); err != nil {
		return err
	}
	options := perf.Options{ServiceURL: serviceURL, Topic: string(topic), Count: t.messages, Timeout: patience}
	if _, err := perf.Produce(ctx, perf.ProduceOptions{Options: options, Size: t.size, Batch: t.batch, Rate: fillRate / float64(t.size)}); err != nil {
		return err
	}
	if err := api.Offload(ctx, topic, client.Latest); err != nil {
		return err
	}
	return await(ctx, func() error {
		where, err := api.Where(ctx, topic)
		if last := uint64(t.messages)/uint64(t.batch) - 1; err == nil {
			if r := where.Ranges[0]; r.Last == nil || *r.Last != last || len(r.Regions) > 0 {
				return errors.New("the store still has some of the topic")
			}
		}
		return err
	})
}

// download gets the objects one after another, each with one GET, and drops their bytes.
func (t *trial) download(ctx context.Context, keys []string) (seconds float64, err error) {
	began := time.Now()
	for i, key := range keys {
		if t.restart && i == len(keys)/2 {
			t.s3.Kill()
			if err := t.s3.Resume(ctx); err != nil {
				return 0, err
			}
		}
		if err := t.s3.Download(ctx, key, io.Discard); err != nil {
			return 0, err
		}
	}
	return time.Since(began).Seconds(), nil
}

// readBack consumes and acks the whole topic, with order and checksums verified. The time
// includes connecting and loading the topic.
func (t *trial) readBack(ctx context.Context, serviceURL, subscription string) (seconds float64, err error) {
	options := perf.ConsumeOptions{Options: perf.Options{ServiceURL: serviceURL, Topic: string(topic), Count: t.messages, Timeout: patience}, Subscription: subscription}
	var restarts errgroup.Group
	if untilHalf := t.messages / int64(t.batch) / 2; t.restart {
		options.Check = func([]byte) error {
			if untilHalf--; untilHalf == 0 {
				t.s3.Kill()
				restarts.Go(func() error { return t.s3.Resume(ctx) })
			}
			return nil
		}
	}
	began := time.Now()
	_, err = perf.Consume(ctx, options)
	return time.Since(began).Seconds(), errors.Join(err, restarts.Wait())
}
