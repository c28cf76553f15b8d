package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Call sends one request to a service that answers with Calls, and returns the
// reply. The service's error comes back as an *Error. After any other error the
// request may or may not have been carried out.
func (s *Session) Call(ctx context.Context, service string, class Class, request ...[]byte) ([]byte, error) {
	st, err := s.Open(service, StreamOptions{Class: class})
	if err != nil {
		return nil, err
	}
	return st.Call(ctx, request...)
}

// Call is [Session.Call] on a stream that was just opened, which it closes.
func (st *Stream) Call(ctx context.Context, request ...[]byte) ([]byte, error) {
	defer st.Close(context.Canceled)
	if err := st.Send(ctx, request...); err != nil {
		return nil, err
	}
	reply, err := st.Recv(ctx)
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("service %q sent no reply", st.service)
	}
	return reply.keep(), err
}

// Calls returns a Service.Accept that answers each Call with answer, on a
// goroutine of its own. Its context ends when the caller gives up or is lost. It
// may keep the request, and must not change the reply afterwards.
func Calls(answer func(ctx context.Context, s *Session, request []byte) ([]byte, error)) func(*Stream) {
	return CallsInParts(func(ctx context.Context, s *Session, request []byte) ([][]byte, error) {
		reply, err := answer(ctx, s, request)
		return [][]byte{reply}, err
	})
}

// CallsInParts is Calls for a reply that is in pieces, which spares copying them together.
func CallsInParts(answer func(ctx context.Context, s *Session, request []byte) ([][]byte, error)) func(*Stream) {
	return func(st *Stream) {
		ctx := st.context()
		request, err := st.Recv(ctx)
		if err == nil {
			var reply [][]byte
			if reply, err = answer(ctx, st.session, request.keep()); err == nil {
				err = st.Queue(nil, reply...)
			}
		}
		st.Close(err)
	}
}
