package link

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/transport"
)

// call makes a call whose request and reply are JSON.
func call[Reply any](ctx context.Context, s *transport.Session, service string, request any) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if body, err = s.Call(ctx, service, transport.Control, body); err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("%w: %w", errProtocol, err)
	}
	return reply, nil
}

// answer is the other end of call.
func answer[Request, Reply any](handle func(context.Context, *transport.Session, Request) (Reply, error)) func(*transport.Stream) {
	return transport.Calls(func(ctx context.Context, s *transport.Session, body []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, fmt.Errorf("malformed request: %w", err)
		}
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		reply, err := handle(ctx, s, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	})
}
