package controllers

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/control/controltest"
)

// TestPlans runs the cases in testdata/NAME against NAME-controller. A case may have a "flags" section.
func TestPlans(t *testing.T) {
	folders, err := os.ReadDir("testdata")
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			controltest.Run(t, filepath.Join("testdata", folder.Name(), "*.txtar"), func(t *testing.T, c controltest.Case) string {
				controllers, err := configured(c.File("flags") + " --controllers=" + folder.Name() + "-controller")
				if err != nil {
					t.Fatal(err)
				}
				return controltest.Plans(t, c, controllers...)
			})
		})
	}
}

func configured(args string) ([]control.Controller, error) {
	config := Defaults()
	config.RootCA = []byte("the CA")
	flags := pflag.NewFlagSet("controllers", pflag.ContinueOnError)
	config.AddFlags(flags)
	ranges := flags.StringSlice("cluster-cidr", []string{"10.244.0.0/16"}, "")
	if err := flags.Parse(strings.Fields(args)); err != nil {
		return nil, err
	}
	for _, r := range *ranges {
		config.PodRanges = append(config.PodRanges, netip.MustParsePrefix(r))
	}
	return Enabled(config)
}

func TestChoosingControllers(t *testing.T) {
	for args, want := range map[string][]string{
		"":                                       {"deployment", "garbage-collector"},
		"--controllers=*,-deployment-controller": {"garbage-collector"},
		"--controllers=-garbagecollector,*":      {"deployment"},
		"--controllers=deployment":               {"deployment"},
		"--enable-garbage-collector=false":       {"deployment"},
		"--controllers=*,-storage-version-gc":    {"deployment", "garbage-collector"},
		"--controllers=-deployment":              nil,
	} {
		controllers, err := configured(args)
		var got []string
		for _, c := range controllers {
			if c.Name == "deployment" || c.Name == "garbage-collector" {
				got = append(got, c.Name)
			}
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q enables %v, %v; want %v", args, got, err, want)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for _, args := range []string{
		"--controllers=*,-deploymnet",
		"--controllers=selinux-warning-controller",
		"--max-endpoints-per-slice=0",
		"--node-cidr-mask-size=8",
		"--node-monitor-grace-period=0",
		"--node-eviction-rate=-1",
		"--mirroring-max-endpoints-per-subset=1001",
		"--cluster-signing-duration=0",
		"--horizontal-pod-autoscaler-sync-period=0",
		"--node-cidr-mask-size=24 --cluster-cidr=10.244.0.0/16,fd00::/48",
	} {
		flag, _, _ := strings.Cut(args, "=")
		if _, err := configured(args); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: got %v, want an error that names %s", args, err, flag)
		}
	}
}
