//go:build linux

package main

import (
	"encoding/json"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"

	"github.com/vishvananda/netlink"

	"proa.dev/proa/internal/testenv"
)

// hostTrials change the network or count every process, so each runs on a host of its own: a copy of bench in new
// namespaces, with no route out.
var hostTrials = []struct {
	name string
	rows []string
	run  func(o options, stock bool) []result
}{
	{"node", []string{idleMemoryRow, idleCPURow, overheadRow}, options.footprint},
	{"services", []string{coldSyncRow, oneChangeRow}, options.services},
}

const hostIP = "192.0.2.2"

func (o options) measureOnHosts(who string) (results []result) {
	for _, trial := range hostTrials {
		if o.images == "" || !slices.ContainsFunc(trial.rows, o.rows.MatchString) {
			continue
		}
		log.Printf("%s: %s", who, trial.name)
		cmd := exec.Command(must(os.Executable()), append(os.Args[1:], "-host="+who+"/"+trial.name)...)
		cmd.Stderr = os.Stderr
		var more []result
		must(0, json.Unmarshal(must(cmd.Output()), &more))
		results = append(results, more...)
	}
	return results
}

// becomeHost runs the trial that measureOnHosts named, prints its results and exits.
func (o options) becomeHost(which string) {
	for _, trial := range hostTrials {
		if stock := which == "stock/"+trial.name; stock || which == "proa/"+trial.name {
			testenv.Isolate(work(func() {
				addDeadEnd()
				must(0, json.NewEncoder(os.Stdout).Encode(trial.run(o, stock)))
			}))
		}
	}
	log.Fatalf("there is no trial %s", which)
}

type work func()

func (w work) Run() int { w(); return 0 }

// addDeadEnd gives the host an address and a default route, on a link that leads nowhere.
func addDeadEnd() {
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName = "eth0", "nowhere"
	must(0, netlink.LinkAdd(link))
	must(0, netlink.AddrAdd(link, must(netlink.ParseAddr(hostIP+"/24"))))
	must(0, netlink.LinkSetUp(link))
	must(0, netlink.LinkSetUp(must(netlink.LinkByName("nowhere"))))
	must(0, netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP("192.0.2.1")}))
}
