package doctor

import (
	"strings"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/kvm"
)

// trackerCheck says which ways of tracking dirty pages this machine's KVM has.
func trackerCheck(open func() (*kvm.System, error), found Result) Check {
	c := Check{Name: "trackers", Detail: found.Reason, Remedy: "use the " + Emulated + " host with Linux 6.7 or later, which has every tracker"}
	if found.Level < Ring3 {
		return c
	}
	system, err := open()
	if err != nil {
		c.Detail = err.Error()
		return c
	}
	defer system.Close()
	var have, lacks []string
	for _, method := range dirtylog.Methods() {
		if err := method.Probe(system); err != nil {
			lacks = append(lacks, err.Error())
		} else {
			have = append(have, method.Name)
		}
	}
	c.Detail = strings.Join(append([]string{strings.Join(have, ", ")}, lacks...), "; ")
	if c.OK = len(lacks) == 0; c.OK {
		c.Remedy = ""
	}
	return c
}
