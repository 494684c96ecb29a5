// Command ramify-agent is the first process of a ramify guest. ramify puts it in the initramfs;
// it is of no use on a host.
package main

import (
	"fmt"
	"os"

	"github.com/ramify-vmm/ramify/guest/agent"
)

func main() {
	err := agent.Run(os.Stderr)
	fmt.Fprintln(os.Stderr, "ramify-agent:", err)
	os.Exit(1)
}
