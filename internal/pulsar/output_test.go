package pulsar

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

// BenchmarkWrite compares copying entries into the output with writing them from
// where they lie, over loopback. shareFrom is where the two cross.
func BenchmarkWrite(b *testing.B) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	defer listener.Close()
	socket, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(b, err)
	defer socket.Close()
	peer, err := listener.Accept()
	require.NoError(b, err)
	go func() {
		defer peer.Close()
		_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{peer}, make([]byte, 256<<10))
	}()

	cache, header := make([]byte, 16<<20), make([]byte, 24)
	clear(cache) // gives it pages of its own
	for _, size := range []int{256, 1 << 10, 4 << 10, 16 << 10} {
		for _, share := range []bool{false, true} {
			b.Run(fmt.Sprintf("size=%d/share=%v", size, share), func(b *testing.B) {
				b.SetBytes(256 << 10)
				for at := 0; b.Loop(); {
					out := batches.Get().(*batch)
					out.buf = budget.GetBuffer(512 << 10)
					out.bytes = *out.buf
					for range 256 << 10 / size {
						data := cache[at : at+size]
						at, out.bytes = (at+size)%len(cache), append(out.bytes, header...)
						if share {
							out.shared = append(out.shared, sharedEntry{len(out.bytes), data})
						} else {
							out.bytes = append(out.bytes, data...)
						}
					}
					require.NoError(b, out.writeTo(socket, nil))
					out.recycle()
				}
			})
		}
	}
}
