//go:build linux

package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// A result is one figure. A rate is better when higher, and all else when lower.
type result struct {
	Name  string
	Value float64
	Unit  string
	CPU   time.Duration // the servers', for each operation
}

const perSecond = "/s"

func (o options) measure(start func(*plane)) (results []result) {
	var startUps []time.Duration
	if name := "Control plane ready, from an empty folder"; o.rows.MatchString(name) {
		for range 3 {
			with(start, func(p *plane) { startUps = append(startUps, p.startUp) })
		}
		results = append(results, result{Name: name, Value: milliseconds(median(startUps)), Unit: "ms"})
	}
	for _, phase := range phases {
		if !slices.ContainsFunc(phase.rows, func(r row) bool { return o.rows.MatchString(r.name) }) {
			continue
		}
		flagged := func(p *plane) {
			if phase.flags != nil {
				p.flags = phase.flags(p.dir)
			}
			start(p)
		}
		with(flagged, func(p *plane) {
			for _, r := range phase.rows {
				if r.needed || o.rows.MatchString(r.name) {
					results = append(results, o.time(p, r))
				}
			}
			if phase.memory != "" {
				if o.profile != "" && p.name == "proa" {
					defer o.saveProfile(p, "heap?gc=1", phase.memory)
				}
				results = append(results, result{Name: phase.memory, Value: megabytes(p.pids()), Unit: "MB"})
			}
		})
	}
	for _, trial := range trials {
		if o.rows.MatchString(trial.name) {
			with(start, func(p *plane) {
				log.Printf("%s: %s", p.name, trial.name)
				results = append(results, trial.run(p)...)
			})
		}
	}
	return results
}

func (o options) time(p *plane, r row) result {
	work := r.prepare(p.client)
	settle(p.pids())
	if o.profile != "" && p.name == "proa" {
		defer o.profileOf(p, r)()
	}
	began, spent := time.Now(), cpu(p.pids())
	n := work()
	measured := result{r.name, float64(n) / time.Since(began).Seconds(), perSecond, (cpu(p.pids()) - spent) / time.Duration(n)}
	log.Printf("%s: %s: %s, %s", p.name, r.name, measured, measured.cpu())
	return measured
}

// settle waits for the servers to finish what earlier rows left them to do.
func settle(pids []int) {
	const window = 250 * time.Millisecond
	for range 240 {
		before := cpu(pids)
		if time.Sleep(window); cpu(pids)-before < window/5 {
			return
		}
	}
}

// profileOf starts a profile of a row's first seconds, and returns a function that waits for it.
func (o options) profileOf(p *plane, r row) func() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		o.saveProfile(p, "profile?seconds=3", r.name)
	}()
	return func() { <-done }
}

func (o options) saveProfile(p *plane, which, row string) {
	profile := must(p.open(http.MethodGet, "/debug/pprof/"+which, "*/*", "", nil))
	defer profile.Close()
	name := regexp.MustCompile(`\W+`).ReplaceAllString(row, "-") + ".pprof"
	must(0, os.WriteFile(filepath.Join(o.profile, name), must(io.ReadAll(profile)), 0o644))
}

func cpu(pids []int) (total time.Duration) {
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil {
			stat, _ := process.Stat() // one that has ended counts for nothing
			total += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return total
}

func megabytes(pids []int) (total float64) {
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil {
			memory, _ := process.ProcSMapsRollup()
			total += float64(memory.Pss) / 1e6
		}
	}
	return total
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
