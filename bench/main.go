//go:build linux

// Bench measures proa beside stock Kubernetes: each in turn, on this machine, from outside, with the
// same client over TLS. docs/performance.md has the method.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/debug"
)

type options struct {
	proa, stock, stockBin, images string
	rows                          *regexp.Regexp
	etcd                          bool
	serviceCount                  int
	profile                       string
	federationSize                int
}

func main() {
	log.SetFlags(0)
	var o options
	flag.StringVar(&o.proa, "proa", "bin/proa", "the proa `binary`")
	flag.StringVar(&o.stock, "stock", "", "the `script` that runs a stock cluster with nodes")
	flag.StringVar(&o.stockBin, "stock-bin", "", "`folder` of stock's programs; without it, proa is measured alone")
	flag.StringVar(&o.images, "images", "", "`folder` of image archives; without it, no containers are run")
	flag.StringVar(&o.profile, "profile", "", "write a CPU profile of proa for each row into this `folder`")
	flag.BoolVar(&o.etcd, "etcd", false, "run proa's server on the etcd in -stock-bin, and not on its embedded store")
	flag.IntVar(&o.federationSize, "federation-size", 100, "run the federation's rows at this `percentage` of their size")
	rows := flag.String("rows", "", "run only the rows that match this `pattern`, and those that they need")
	chart := flag.String("chart", "", "draw the ratios into this SVG `file`")
	inside := flag.Bool("inside", false, "measure pods in the cluster at $KUBECONFIG, and print JSON; bench calls itself so")
	flag.IntVar(&o.serviceCount, "services", 10000, "how many Services the proxy's rows have")
	host := flag.String("host", "", "run this `trial` on a host of its own, and print JSON; bench calls itself so")
	flag.Parse()
	debug.SetGCPercent(800) // what the client spends, neither server gets
	o.rows = must(regexp.Compile(*rows))
	if *host != "" {
		o.becomeHost(*host)
	}
	if *inside {
		must(0, json.NewEncoder(os.Stdout).Encode(measurePods(connect(os.Getenv("KUBECONFIG")))))
		return
	}
	var stock []result
	if o.stockBin != "" {
		must(0, os.Setenv("PATH", o.stockBin+":"+os.Getenv("PATH"))) // for kubectl and Helm
		stock = append(o.measure(o.startStock), o.measureNode(o.stockNode)...)
		stock = append(stock, o.measureOnHosts("stock")...)
	}
	proa := append(o.measure(o.startProa), o.measureNode(o.proaNode)...)
	proa = append(proa, o.measureOnHosts("proa")...)
	if o.rows.MatchString(scaleRow) {
		with(o.startProa, func(p *plane) { proa = append(proa, o.atScale(p)...) })
	}
	proa = append(proa, o.measureFederation()...)
	fmt.Print(table(stock, proa))
	if *chart != "" {
		must(0, os.WriteFile(*chart, []byte(draw(stock, proa)), 0o644))
	}
}

// must stops the run at the first error: a figure that includes failures would be wrong. Deferred
// calls still stop the servers.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
