//go:build linux

package testenv

import (
	"archive/tar"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
)

func TestMain(m *testing.M) { Isolate(m) }

func TestHostIsItsOwn(t *testing.T) {
	if os.Getppid() != 1 {
		t.Errorf("the parent is process %d, want 1", os.Getppid())
	}
	if entries, err := os.ReadDir("/run"); err != nil || len(entries) > 0 {
		t.Errorf("/run holds %v (%v), want nothing", entries, err)
	}
	if lo, err := net.InterfaceByName("lo"); err != nil || lo.Flags&net.FlagUp == 0 {
		t.Errorf("lo is %v (%v), want it up", lo, err)
	}
	if routes, err := netlink.RouteList(nil, netlink.FAMILY_V4); err != nil || len(routes) > 0 {
		t.Errorf("routes are %v (%v), want none", routes, err)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil || len(mounts) == 0 {
		t.Fatalf("cgroup mounts are %v (%v), want some", mounts, err)
	}
	for _, m := range mounts {
		if m.Root != "/" || m.FSType != mounts[0].FSType {
			t.Errorf("%s is %s at %s, want the root of a %s", m.Mountpoint, m.FSType, m.Root, mounts[0].FSType)
		}
	}
}

func TestOrphansAreReaped(t *testing.T) {
	out, err := exec.Command("sh", "-c", "sleep 0.05 & echo $!").Output()
	if err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat("/proc/" + strings.TrimSpace(string(out))); err != nil {
			return
		}
	}
	t.Error("the orphan is still there")
}

func TestBusyboxImageHasAShell(t *testing.T) {
	image, err := tarball.ImageFromPath(BusyboxImage(t, "example.test/busybox:1"), nil)
	if err != nil {
		t.Fatal(err)
	}
	for files := tar.NewReader(mutate.Extract(image)); ; {
		switch header, err := files.Next(); {
		case errors.Is(err, io.EOF):
			t.Fatal("bin/sh is not a link to busybox")
		case err != nil:
			t.Fatal(err)
		case header.Name == "bin/sh" && header.Linkname == "busybox":
			return
		}
	}
}
