package etcd

import (
	"encoding/binary"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"proa.dev/proa/internal/store"
)

// slots is how many of the store's revisions one of etcd's stands for. The last is given to no write: it closes the
// batch, so that all servers that have followed it are at the same revision.
const (
	slots       = 32
	closingSlot = slots - 1
)

// A layout maps the store's keys and revisions to etcd's.
type layout struct {
	prefix string // ends in a slash
	origin int64  // etcd's revision when the cluster was made
	base   int64  // the store's revision then
}

func newLayout(prefix string) layout { return layout{prefix: "/" + strings.Trim(prefix, "/") + "/"} }

func (l layout) clusterKey() []byte          { return []byte(l.prefix + "cluster") }
func (l layout) headKey() []byte             { return []byte(l.prefix + "head") }
func (l layout) objectKey(key string) []byte { return []byte(l.prefix + "objects/" + key) }

// endOf returns the first key after all that start with a prefix, which ends in a slash.
func endOf(prefix []byte) []byte { return []byte(string(prefix[:len(prefix)-1]) + "0") }

func (l layout) revision(modified int64, slot byte) int64 {
	return l.base + (modified-l.origin)*slots + int64(slot)
}

// holds is the condition that a key is at one of the store's revisions, or absent for 0.
func (l layout) holds(op store.Op) *pb.Compare {
	if op.Expect == 0 {
		return modifiedAt(l.objectKey(op.Key), 0)
	}
	return modifiedAt(l.objectKey(op.Key), l.origin+(op.Expect-l.base)/slots)
}

// path returns the store's key for an object's key in etcd.
func (l layout) path(kv *mvccpb.KeyValue) (string, bool) {
	return strings.CutPrefix(string(kv.Key), l.prefix+"objects/")
}

func (l layout) record(kv *mvccpb.KeyValue) (store.Record, error) {
	if len(kv.Value) == 0 || kv.Value[0] >= closingSlot {
		return store.Record{}, fmt.Errorf("the value of %q in etcd is not one that proa wrote; delete that key", kv.Key)
	}
	key, _ := l.path(kv)
	return store.Record{Key: key, Value: kv.Value[1:], Revision: l.revision(kv.ModRevision, kv.Value[0])}, nil
}

// A manifest is the value of the head key. It names the batch that wrote it, and has the slots of its deletes, which
// have no value to carry them.
type manifest struct {
	batch   uint64
	deletes map[string]byte
}

func (m manifest) encode() []byte {
	data := binary.BigEndian.AppendUint64(nil, m.batch)
	for key, slot := range m.deletes {
		data = append(binary.BigEndian.AppendUint32(append(data, slot), uint32(len(key))), key...)
	}
	return data
}

func decodeManifest(data []byte) (m manifest) {
	if len(data) < 8 {
		return m
	}
	m.batch, m.deletes, data = binary.BigEndian.Uint64(data), map[string]byte{}, data[8:]
	for len(data) >= 5 {
		end := min(5+int(binary.BigEndian.Uint32(data[1:])), len(data))
		m.deletes[string(data[5:end])], data = min(data[0], closingSlot-1), data[end:]
	}
	return m
}

func modifiedAt(key []byte, revision int64) *pb.Compare {
	return &pb.Compare{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

func put(key, value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value}}}
}

// remove deletes one key, or with an end, all up to that.
func remove(key, end []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end}}}
}
