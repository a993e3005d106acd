package workload

import (
	"encoding/binary"
	"hash/fnv"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

// Hash returns a label value for one version of a template. It only names: versions are told apart by
// comparing templates, and collisions counts the times that a name was found taken.
func Hash(template *corev1.PodTemplateSpec, collisions *int32) string {
	data, _ := template.Marshal() // encoding to memory can't fail
	sum := fnv.New32a()
	sum.Write(binary.LittleEndian.AppendUint32(data, uint32(ptr.Deref(collisions, 0))))
	return rand.SafeEncodeString(strconv.FormatUint(uint64(sum.Sum32()), 10))
}

// HashedName returns name-hash, with name cut short if the result would be too long.
func HashedName(name, hash string) string {
	room := validation.DNS1123SubdomainMaxLength - len(hash) - 1
	return strings.TrimRight(name[:min(len(name), room)], ".") + "-" + hash
}
