package member

import (
	"errors"
	"testing"
)

func TestProbesAreSmoothed(t *testing.T) {
	results := map[rune]error{'+': nil, '-': errors.New("lost"), '!': errAnotherCluster}
	for probes, want := range map[string]string{
		"+-+--+":    "uuuuuu",
		"+---+-++-": "uuulllluu",
		"---":       "??l",
		"-+":        "?u",
		"+!++":      "ullu",
	} {
		var v verdict
		got := ""
		for _, probe := range probes {
			v = v.after(results[probe])
			got += map[verdict]string{{}: "?", {up: true}: "u", {lost: true}: "l"}[verdict{up: v.up, lost: v.lost}]
		}
		if got != want {
			t.Errorf("%s gives %s, want %s", probes, got, want)
		}
	}
}
