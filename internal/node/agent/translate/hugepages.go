package translate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// pageSize returns the bytes in a page of a resource such as hugepages-2Mi, and 0 for any other.
func pageSize(name corev1.ResourceName) int64 {
	text, isPages := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
	size, err := resource.ParseQuantity(text)
	if !isPages || err != nil {
		return 0
	}
	return size.Value()
}

// hugePageLimits has an entry for each size that the node has, so that whoever asks for none gets none.
func (p Pod) hugePageLimits(limits corev1.ResourceList) (all []*cri.HugepageLimit) {
	for _, name := range slices.Sorted(maps.Keys(p.Node.Allocatable)) {
		size, offered, limit := pageSize(name), p.Node.Allocatable[name], limits[name]
		if size == 0 || offered.IsZero() {
			continue
		}
		units := []string{"B", "KB", "MB", "GB"} // as the kernel names its files
		for ; size%1024 == 0 && len(units) > 1; units = units[1:] {
			size /= 1024
		}
		all = append(all, &cri.HugepageLimit{PageSize: fmt.Sprint(size, units[0]), Limit: uint64(limit.Value())})
	}
	return all
}

// HugePageSize returns the size of the pages behind an emptyDir, which the pod must have asked for.
func (p Pod) HugePageSize(medium corev1.StorageMedium) (int64, error) {
	named := pageSize(corev1.ResourceName(strings.Replace(string(medium), string(corev1.StorageMediumHugePagesPrefix), corev1.ResourceHugePagesPrefix, 1)))
	var sizes []int64
	for name := range resourcehelper.PodRequests(p.Pod, resourcehelper.PodResourcesOptions{}) {
		if size := pageSize(name); size > 0 && (medium == corev1.StorageMediumHugePages || size == named) {
			sizes = append(sizes, size)
		}
	}
	if len(sizes) != 1 {
		return 0, fmt.Errorf("medium %s matches %d sizes of huge pages in the pod's resources, and needs one", medium, len(sizes))
	}
	return sizes[0], nil
}
