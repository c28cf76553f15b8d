package transport

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxSendBuffer is enough for a lane's share of a stream's pipeline.
const maxSendBuffer = 32 << 20

// tuneIfFar readies a socket to fill a long path. Most systems default to a
// congestion control that takes each lost packet for a full queue, which at
// 200 ms and 0.5% loss leaves 100 kB/s. BBR does not. It pauses for 200 ms every
// ten seconds, though, so a lane that keeps up is left as it is.
func tuneIfFar(fd int) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || time.Duration(info.Min_rtt)*time.Microsecond < farTrip {
		return
	}
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr") // the system may not offer it
	if size := sendBuffer(); size > 0 {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, size/2) // the kernel doubles it
	}
}

// sendBuffer is the size to ask for, or 0 if the kernel would by itself grow a
// buffer further than it grants on request. The two have separate limits.
var sendBuffer = sync.OnceValue(func() int {
	granted, grown := min(2*lastNumber("/proc/sys/net/core/wmem_max"), maxSendBuffer), lastNumber("/proc/sys/net/ipv4/tcp_wmem")
	if grown == 0 || granted <= grown {
		return 0
	}
	return granted
})

func tcpState(fd int) (TCP, bool) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return TCP{}, false
	}
	return TCP{
		Packets: uint64(info.Data_segs_out), Lost: uint64(info.Total_retrans - min(info.Dsack_dups, info.Total_retrans)),
		Window: uint64(info.Snd_cwnd) * uint64(info.Snd_mss), Pace: info.Pacing_rate,
	}, true
}

// lastNumber returns 0 for a setting that cannot be read.
func lastNumber(path string) int {
	text, _ := os.ReadFile(path)
	fields := strings.Fields("0 " + string(text))
	n, _ := strconv.Atoi(fields[len(fields)-1])
	return n
}
