package transport

import "golang.org/x/sys/unix"

// tuneIfFar has nothing to choose from on this system.
func tuneIfFar(int) {}

func tcpState(fd int) (TCP, bool) {
	info, err := unix.GetsockoptTCPConnectionInfo(fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil {
		return TCP{}, false
	}
	return TCP{Packets: info.Txpackets, Lost: info.Txretransmitpackets, Window: uint64(info.Snd_cwnd)}, true
}
