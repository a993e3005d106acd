//go:build linux

package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// setUser decides who the container runs as. The pod's word overrides the image's, and the image's /etc/passwd and
// /etc/group fill in the rest.
func setUser(s *specs.Spec, c Container) error {
	who, err := userAndGroup(c.security(), c.Image.User)
	if err != nil {
		return err
	}
	passwd, passwdErr := readImageFile(c.Rootfs, "/etc/passwd")
	group, groupErr := readImageFile(c.Rootfs, "/etc/group")
	if err := errors.Join(passwdErr, groupErr); err != nil {
		return err
	}
	lookUp := func(who string) (*user.ExecUser, error) {
		return user.GetExecUser(who, nil, bytes.NewReader(passwd), bytes.NewReader(group))
	}
	found, err := lookUp(who)
	if err != nil {
		return fmt.Errorf("run as %q: %w", who, err)
	}
	ids := []int64{int64(found.Uid), int64(found.Gid)}
	if c.security().GetSupplementalGroupsPolicy() == cri.SupplementalGroupsPolicy_Merge {
		name, _, _ := strings.Cut(who, ":") // the library lists memberships only when it is given no group
		member, err := lookUp(name)
		if err != nil {
			return fmt.Errorf("find the groups of %q: %w", name, err)
		}
		for _, gid := range member.Sgids {
			ids = append(ids, int64(gid))
		}
	}
	ids = append(ids, c.security().GetSupplementalGroups()...)
	if slices.Min(ids) < 0 || slices.Max(ids) > math.MaxInt32 { // or it could wrap round to root
		return fmt.Errorf("user and group IDs %v must be between 0 and %d", ids, math.MaxInt32)
	}
	s.Process.User = specs.User{UID: uint32(found.Uid), GID: uint32(found.Gid)}
	// The primary group is listed too, so that a set-group-ID program can't shed it to get past a file's mode.
	for _, gid := range ids[1:] {
		if !slices.Contains(s.Process.User.AdditionalGids, uint32(gid)) {
			s.Process.User.AdditionalGids = append(s.Process.User.AdditionalGids, uint32(gid))
		}
	}
	return nil
}

// userAndGroup returns "user" or "user:group", each a name or a number.
func userAndGroup(security *cri.LinuxContainerSecurityContext, imageUser string) (string, error) {
	name := security.GetRunAsUsername()
	if uid := security.GetRunAsUser(); uid != nil {
		name = strconv.FormatInt(uid.Value, 10)
	}
	switch gid := security.GetRunAsGroup(); {
	case gid != nil && name == "":
		return "", errors.New("run_as_group needs run_as_user or run_as_username")
	case gid != nil:
		return name + ":" + strconv.FormatInt(gid.Value, 10), nil
	case name == "" || strings.HasPrefix(imageUser, name+":"): // an agent repeats the image's user, but not its group
		return imageUser, nil
	}
	return name, nil
}

// readImageFile reads a file that may be missing. The image chose it, so it may also be a link, a device or huge.
func readImageFile(rootfs, name string) ([]byte, error) {
	path, err := securejoin.SecureJoin(rootfs, name)
	if err != nil {
		return nil, err
	}
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > 8<<20:
		return nil, fmt.Errorf("the image's %s is not a regular file of at most 8 MB", name)
	}
	return os.ReadFile(path)
}
