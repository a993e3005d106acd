//go:build linux

package spec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// defaultCapabilities is the set that images have been built against since Docker chose it.
const defaultCapabilities = "CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD " +
	"CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_CHROOT"

// setCapabilities applies ALL before single names, so that "drop ALL, add one" leaves that one.
func (h *Host) setCapabilities(s *specs.Spec, c Container) error {
	asked := c.security().GetCapabilities()
	add, drop := capabilityNames(asked.GetAddCapabilities()), capabilityNames(asked.GetDropCapabilities())
	ambient := capabilityNames(asked.GetAddAmbientCapabilities())
	add = append(add, ambient...)
	privileged := c.security().GetPrivileged()
	for _, name := range slices.Concat(add, drop) {
		if held, known := h.Capabilities[name]; !known && name != "CAP_ALL" {
			return fmt.Errorf("capabilities: %s is unknown to this node's kernel", name)
		} else if known && !held && !privileged && slices.Contains(add, name) {
			return fmt.Errorf("capabilities: can't add %s, because the node itself runs without it", name)
		}
	}
	wanted := func(name string) bool {
		switch {
		case privileged:
			return true
		case slices.Contains(drop, name):
			return false
		case slices.Contains(add, name):
			return true
		case slices.Contains(drop, "CAP_ALL"):
			return false
		}
		return slices.Contains(add, "CAP_ALL") || slices.Contains(strings.Fields(defaultCapabilities), name)
	}
	var granted []string
	for name, held := range h.Capabilities {
		if held && wanted(name) {
			granted = append(granted, name)
		}
	}
	slices.Sort(granted)
	ambient = slices.DeleteFunc(ambient, func(name string) bool { return !slices.Contains(granted, name) })
	s.Process.Capabilities = &specs.LinuxCapabilities{Bounding: granted, Effective: granted, Permitted: granted, Inheritable: ambient, Ambient: ambient}
	return nil
}

func capabilityNames(names []string) (full []string) {
	for _, name := range names {
		full = append(full, "CAP_"+strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
	}
	return full
}

// setConfinement applies what a privileged container is, by definition, free of.
func (h *Host) setConfinement(s *specs.Spec, c Container) (err error) {
	security := c.security()
	s.Process.NoNewPrivileges = security.GetNoNewPrivs()
	if security.GetPrivileged() {
		return nil
	}
	s.Linux.MaskedPaths, s.Linux.ReadonlyPaths = security.GetMaskedPaths(), security.GetReadonlyPaths()
	// Without SELinux a label means nothing, and ordinary pods carry them.
	if o := security.GetSelinuxOptions(); h.SELinux && o.GetUser()+o.GetRole()+o.GetType()+o.GetLevel() != "" {
		return errors.New("seLinuxOptions: the built-in runtime does not label containers; use containerd or CRI-O through --cri-socket")
	}
	if s.Linux.Seccomp, err = seccompFilter(s, profile(security.GetSeccomp(), security.GetSeccompProfilePath())); err != nil {
		return fmt.Errorf("seccompProfile: %w", err)
	}
	if s.Process.ApparmorProfile, err = h.appArmorProfile(profile(security.GetApparmor(), security.GetApparmorProfile())); err != nil {
		return fmt.Errorf("appArmorProfile: %w", err)
	}
	return nil
}

// profile falls back on the string that older clients send. It returns nil if neither is set.
func profile(typed *cri.SecurityProfile, legacy string) *cri.SecurityProfile {
	switch {
	case typed != nil || legacy == "":
		return typed
	case legacy == "unconfined":
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
	case legacy == "runtime/default" || legacy == "docker/default":
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
	}
	ref, ok := strings.CutPrefix(legacy, "localhost/")
	if !ok {
		ref = "" // names no profile, and so is refused
	}
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: ref}
}

func seccompFilter(s *specs.Spec, p *cri.SecurityProfile) (*specs.LinuxSeccomp, error) {
	switch {
	case p == nil || p.ProfileType == cri.SecurityProfile_Unconfined:
		return nil, nil
	case p.ProfileType == cri.SecurityProfile_RuntimeDefault:
		return seccomp.GetDefaultProfile(s)
	case !filepath.IsAbs(p.LocalhostRef):
		return nil, fmt.Errorf("%q is not the absolute path of a profile", p.LocalhostRef)
	}
	data, err := os.ReadFile(p.LocalhostRef)
	if err != nil {
		return nil, err
	}
	filter, err := seccomp.LoadProfile(string(data), s)
	if err == nil && filter == nil {
		return nil, fmt.Errorf("%s has no defaultAction", p.LocalhostRef)
	}
	return filter, err
}

func (h *Host) appArmorProfile(p *cri.SecurityProfile) (string, error) {
	switch {
	case p.GetProfileType() == cri.SecurityProfile_Unconfined, p == nil && h.AppArmor == nil:
		return "", nil
	case h.AppArmor == nil:
		return "", errors.New("AppArmor is not enabled on this node")
	case p.GetProfileType() == cri.SecurityProfile_RuntimeDefault:
		err := h.AppArmor.loadDefault()
		if err != nil && p == nil { // it asked for nothing, and the daemon's log says what it is missing
			return "", nil
		}
		return defaultAppArmorName, err
	}
	name := strings.TrimPrefix(p.LocalhostRef, "localhost/")
	if !isLoaded(name) {
		return "", fmt.Errorf("profile %q is not loaded on this node; load it with apparmor_parser", name)
	}
	return name, nil
}
