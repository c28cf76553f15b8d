package budget

import "golang.org/x/sys/unix"

// delivered is how many bytes of a TCP socket have gone out, or 0 if the system does not say.
func delivered(fd int) uint64 {
	info, err := unix.GetsockoptTCPConnectionInfo(fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil {
		return 0
	}
	return info.Txbytes
}
