package cli

import (
	"cmp"
	"net"

	"github.com/spf13/pflag"

	"github.com/longhaul-mq/longhaul/internal/node"
)

// The ports of a node with --secure.
const (
	securePulsarPort = "6651"
	secureAdminPort  = "8443"
	securePeerPort   = "7650"
)

// chooseSecureListeners sets the listeners that --secure implies, unless they
// were given. They leave loopback only if there is a host to tell others.
func (s *nodeSettings) chooseSecureListeners(flags *pflag.FlagSet) {
	c := &s.config
	if !c.Secure {
		return
	}
	const everywhere = "0.0.0.0"
	host := "127.0.0.1"
	if c.Advertise != "" {
		host = everywhere
	}
	c.TLSListen = cmp.Or(c.TLSListen, net.JoinHostPort(host, securePulsarPort))
	c.HTTPSListen = cmp.Or(c.HTTPSListen, net.JoinHostPort(host, secureAdminPort))
	if c.Advertise+c.AdvertisePeer != "" {
		c.PeerListen = cmp.Or(c.PeerListen, net.JoinHostPort(everywhere, securePeerPort))
	}
	if !flags.Changed("listen") {
		c.Listen = node.Off
	}
	if !flags.Changed("http-listen") {
		c.HTTPListen = node.Off
	}
}
