package main

import (
	"context"
	"net/http"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/gorilla/websocket"
)

func (t *trial) socket(path string) *websocket.Conn {
	socket, _, err := new(websocket.Dialer).DialContext(t.ctx, "ws"+strings.TrimPrefix(t.adminURL, "http")+"/ws/v2/"+path, nil)
	t.check(err)
	closeSocket := func() { _ = socket.Close() } // nothing is left to send
	context.AfterFunc(t.ctx, closeSocket)
	t.later(closeSocket)
	return socket
}

func socketProduce(t *trial) {
	type frame struct {
		Payload []byte `json:"payload"`
	}
	n := t.count(20_000)
	t.backlog(0, 0)
	socket, window := t.socket("producer/"+t.path(0)), make(chan struct{}, 500)
	t.timed(n, func() {
		t.both(func() {
			for i := range n {
				select {
				case window <- struct{}{}:
				case <-t.ctx.Done():
					return
				}
				t.check(socket.WriteJSON(frame{payload(i, size)}))
			}
		}, func() {
			for range n {
				var answer struct{ Result string }
				t.check(socket.ReadJSON(&answer))
				expect(t, "a send's result", answer.Result, "ok")
				<-window
			}
		})
	})
	t.drain(t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)}), n, size)
}

func socketConsume(t *trial) {
	type ack struct {
		MessageID string `json:"messageId"`
	}
	n := len(t.backlog(0, t.count(20_000)))
	t.timed(n, func() {
		socket := t.socket("consumer/" + t.path(0) + "/" + subscription)
		for i := range n {
			var message struct {
				ack
				Payload []byte
			}
			t.check(socket.ReadJSON(&message))
			expect(t, "the next message", t.number(message.Payload, size), i)
			t.check(socket.WriteJSON(message.ack))
		}
	})
	t.awaitUnacked(0, 0)
}

func restProduce(t *trial) {
	const each = 10
	t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0), Schema: pulsar.NewStringSchema(nil)}).Close()
	requests := t.repeat(unlimited, func(i int) {
		messages := make([]map[string]string, each)
		for j := range messages {
			messages[j] = map[string]string{"payload": string(payload(i*each+j, size))}
		}
		var answer struct{ MessagePublishResults []struct{ ErrorCode int } }
		t.call(http.MethodPost, "/topics/"+t.path(0), map[string]any{"producerName": "rest", "messages": messages}, &answer)
		expect(t, "the number of results", len(answer.MessagePublishResults), each)
		for _, result := range answer.MessagePublishResults {
			expect(t, "a send's error code", result.ErrorCode, 0)
		}
	})
	t.drain(t.consumer(pulsar.ConsumerOptions{Topic: t.topic(0)}), requests*each, size)
}
