package vmm

import "github.com/ramify-vmm/ramify/devices"

// A Link is the far end of a machine's network card: it takes the guest's
// Ethernet frames and gives it others. A Linux guest has the addresses that
// package wire names, and uses no ARP.
type Link = devices.Link

func (c Config) newLink() Link {
	if c.Network == nil {
		return nil
	}
	return c.Network()
}
