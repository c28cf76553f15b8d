//go:build linux

package main

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Offsets in a packet as a TUN device gives it: a virtio header in the machine's
// byte order, then IPv4 without options, then TCP.
const (
	vnetFlags, vnetKind, vnetSegment, vnetSumStart, vnetSumOffset = 0, 1, 4, 6, 8

	ipStart                                              = 10
	ipLength, ipProtocol, ipSum, ipSource, ipTarget      = ipStart + 2, ipStart + 9, ipStart + 10, ipStart + 12, ipStart + 16
	tcpStart                                             = ipStart + 20
	tcpSequence, tcpAck, tcpHeaderSize, tcpFlags, tcpSum = tcpStart + 4, tcpStart + 8, tcpStart + 12, tcpStart + 13, tcpStart + 16
	bareHeaders                                          = tcpStart + 20

	flagFIN, flagSYN, flagRST, flagPSH, flagACK = 1, 2, 4, 8, 16

	maxPacket = ipStart + 64<<10
)

// packet is a train of TCP segments under one header. The kernel has left it to
// the device to cut them apart and to finish their checksums.
type packet []byte

func (p packet) isTCP() bool {
	return len(p) >= bareHeaders && p[ipStart] == 0x45 && p[ipProtocol] == unix.IPPROTO_TCP
}

// headers is where the data starts.
func (p packet) headers() int { return tcpStart + int(p[tcpHeaderSize]>>4)*4 }

// segments returns how many a wire would carry, and the data in each but the last.
func (p packet) segments() (count, size int) {
	data := len(p) - p.headers()
	if p[vnetKind] == unix.VIRTIO_NET_HDR_GSO_NONE {
		return 1, data
	}
	size = int(binary.NativeEndian.Uint16(p[vnetSegment:]))
	return (data + size - 1) / size, size
}

// wireBytes is the size of the first n segments, as IP packets.
func (p packet) wireBytes(n int) int {
	_, size := p.segments()
	return n*(p.headers()-ipStart) + min(n*size, len(p)-p.headers())
}

// appendPart appends a packet of the segments from first up to end.
func (p packet) appendPart(buf []byte, first, end int) packet {
	count, size := p.segments()
	data := p[p.headers():]
	part := packet(append(append(buf, p[:p.headers()]...), data[first*size:min(end*size, len(data))]...))
	binary.BigEndian.PutUint32(part[tcpSequence:], binary.BigEndian.Uint32(p[tcpSequence:])+uint32(first*size))
	if end < count {
		part[tcpFlags] &^= flagFIN | flagPSH
	}
	if end-first == 1 {
		part[vnetKind] = unix.VIRTIO_NET_HDR_GSO_NONE
	}
	return part.seal()
}

// resets returns the packets that end p's connection: one for its target, and
// one for its source.
func (p packet) resets() (onward, back packet) {
	onward = append(make(packet, ipStart), p[ipStart:bareHeaders]...)
	onward[tcpHeaderSize], onward[tcpFlags] = 5<<4, flagRST
	back = append(packet(nil), onward...)
	for _, pair := range [][3]int{{ipSource, ipTarget, 4}, {tcpStart, tcpStart + 2, 2}, {tcpSequence, tcpAck, 4}} {
		a, b, size := pair[0], pair[1], pair[2]
		copy(back[a:a+size], p[b:])
		copy(back[b:b+size], p[a:])
	}
	if p[tcpFlags]&flagSYN != 0 {
		back[tcpFlags] |= flagACK
		binary.BigEndian.PutUint32(back[tcpAck:], binary.BigEndian.Uint32(p[tcpSequence:])+1)
	}
	return onward.seal(), back.seal()
}

// seal sets the length and the checksums. TCP's covers only the pseudo-header,
// and is marked so; a receiver on the same machine needs no more.
func (p packet) seal() packet {
	binary.BigEndian.PutUint16(p[ipLength:], uint16(len(p)-ipStart))
	binary.BigEndian.PutUint16(p[ipSum:], 0)
	binary.BigEndian.PutUint16(p[ipSum:], ^checksum(0, p[ipStart:tcpStart]))
	binary.BigEndian.PutUint16(p[tcpSum:], checksum(unix.IPPROTO_TCP+len(p)-tcpStart, p[ipSource:tcpStart]))
	p[vnetFlags] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
	binary.NativeEndian.PutUint16(p[vnetSumStart:], tcpStart-ipStart)
	binary.NativeEndian.PutUint16(p[vnetSumOffset:], tcpSum-tcpStart)
	return p
}

func checksum(sum int, words []byte) uint16 {
	for ; len(words) > 0; words = words[2:] {
		sum += int(binary.BigEndian.Uint16(words))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return uint16(sum)
}
