package reach

import (
	"context"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// Requests pairs the requests on one connection with their answers. The zero value
// is ready, and it is safe for concurrent use.
type Requests struct {
	mu      sync.Mutex
	waiting map[uint64]chan *pb.Command
}

// Exchange calls send, and waits for the answer that names id, which may be an ERROR.
// ctx is the connection's: if it ends first, the error is its cause.
func (r *Requests) Exchange(ctx context.Context, id uint64, send func()) (*pb.Command, error) {
	answers := make(chan *pb.Command, 1)
	r.mu.Lock()
	if r.waiting == nil {
		r.waiting = map[uint64]chan *pb.Command{}
	}
	r.waiting[id] = answers
	r.mu.Unlock()
	send()
	select {
	case answer := <-answers:
		return answer, nil
	case <-ctx.Done():
	}
	if len(answers) > 0 { // a refusal may be the broker's last word
		return <-answers, nil
	}
	return nil, context.Cause(ctx)
}

// Hear decodes a frame that is not about a message, and hands it to the request that
// it answers. It lets the reader take frames as large as the broker announces.
func (r *Requests) Hear(frame *wire.Frame, reader *wire.Reader) (*pb.Command, error) {
	command, err := frame.Decode()
	if err != nil {
		return nil, err
	}
	if id, ok := Answers(command); ok {
		r.answer(id, command)
	}
	switch frame.Type {
	case pb.Command_CONNECTED:
		reader.Limit = max(reader.Limit, int(command.Connected.GetMaxMessageSize())+wire.FramePadding)
	case pb.Command_ERROR:
		r.answer(ConnectRequest, command)
	}
	return command, nil
}

func (r *Requests) answer(id uint64, command *pb.Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if answers := r.waiting[id]; answers != nil {
		delete(r.waiting, id)
		answers <- command
	}
}

// RefusalIn returns the [Refusal] in an ERROR or a SEND_ERROR, and nil for other commands.
func RefusalIn(c *pb.Command) error {
	switch c.GetType() {
	case pb.Command_ERROR:
		return &Refusal{Code: c.Error.GetCode(), Message: c.Error.GetMessage()}
	case pb.Command_SEND_ERROR:
		return &Refusal{Code: c.SendError.GetCode(), Message: c.SendError.GetMessage()}
	}
	return nil
}
