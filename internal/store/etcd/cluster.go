package etcd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/version"
)

// Format is the version of the keys' layout and of their values.
const Format = 1

// The reasons that a server may not use what a prefix holds.
var (
	ErrOtherKeys = errors.New("holds a cluster with other keys")
	ErrNoCluster = errors.New("holds no cluster")
)

// A Claim says which cluster a server expects.
type Claim struct {
	Keys      string // a fingerprint of the cluster's keys
	MayCreate bool   // an empty prefix is a new cluster, and not a lost one
}

// A description is the value of the cluster key.
type description struct {
	Format    int    `json:"format"`
	Keys      string `json:"keys"`
	Base      int64  `json:"base,omitempty"`
	Restoring string `json:"restoring,omitempty"` // names the restore that has yet to finish
}

func (d description) encode() []byte {
	data, _ := json.Marshal(d)
	return data
}

// Open connects to the cluster that etcd holds, or makes an empty one.
func Open(ctx context.Context, config Config, claim Claim, log *slog.Logger) (*Backend, error) {
	return open(ctx, config, description{Format: Format, Keys: claim.Keys}, claim.MayCreate, log)
}

func open(ctx context.Context, config Config, want description, mayCreate bool, log *slog.Logger) (*Backend, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	b := newBackend(config, want, log)
	err := b.checkVersion(ctx)
	if err == nil {
		err = b.find(ctx, mayCreate)
	}
	if isOutage(err) && status.Code(err) != codes.Unknown {
		err = fmt.Errorf("%w; check --etcd-servers and the --etcd certificate flags, and that most members run", err)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// checkVersion refuses an etcd whose watches may lose a delete, or report progress before the events that it covers.
func (b *Backend) checkVersion(ctx context.Context) error {
	member, err := insist(ctx, b.members, attemptTimeout, func(ctx context.Context, l *link) (*pb.StatusResponse, error) {
		return pb.NewMaintenanceClient(l).Status(ctx, &pb.StatusRequest{})
	})
	if is(err, rpctypes.ErrPermissionDenied) {
		return nil // where etcd has users, only root may ask
	} else if err != nil {
		return err
	}
	if v, err := version.ParseGeneric(member.Version); err != nil || v.LessThan(version.MajorMinor(3, 6)) {
		return fmt.Errorf("etcd is version %s; run 3.6 or later", member.Version)
	}
	return nil
}

func (b *Backend) find(ctx context.Context, mayCreate bool) error {
	if mayCreate {
		nothing := modifiedAt([]byte(b.prefix), 0)
		nothing.RangeEnd = endOf(nothing.Key)
		_, err := b.members.transact(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{nothing}, Success: []*pb.RequestOp{put(b.clusterKey(), b.want.encode()), put(b.headKey(), nil)},
		})
		if err != nil && !is(err, rpctypes.ErrNoSpace) {
			return err
		}
	}
	found, err := b.members.get(ctx, attemptTimeout, &pb.RangeRequest{Key: b.clusterKey()})
	switch {
	case err != nil:
		return err
	case len(found.Kvs) == 0 && mayCreate:
		return fmt.Errorf("%s holds keys that are not proa's, or etcd is full; pick another --etcd-prefix", b)
	case len(found.Kvs) == 0:
		return fmt.Errorf("%s %w", b, ErrNoCluster)
	}
	b.etcdID, b.origin = found.Header.ClusterId, found.Kvs[0].CreateRevision
	b.base, err = b.accept(found.Kvs[0])
	return err
}

// accept checks a version of the cluster key, which is nil if that is gone, and returns the cluster's first revision.
func (b *Backend) accept(kv *mvccpb.KeyValue) (base int64, _ error) {
	var got description
	switch {
	case kv == nil || kv.CreateRevision != b.origin:
		return 0, fmt.Errorf("the cluster in %s was deleted; restore it, and start the servers again", b)
	case json.Unmarshal(kv.Value, &got) != nil || got.Format < 1:
		return 0, fmt.Errorf("the key %s in etcd is damaged; restore the cluster from a backup", kv.Key)
	case got.Format > Format:
		return 0, fmt.Errorf("%s is in format %d, and this proa reads up to %d; run a newer proa", b, got.Format, Format)
	case b.want.Restoring != "" && got.Restoring != b.want.Restoring:
		return 0, fmt.Errorf("%s is not empty; pick another --etcd-prefix, or stop the servers and run `etcdctl del --prefix %s`", b, b.prefix)
	case got.Restoring != b.want.Restoring:
		return 0, fmt.Errorf("a restore into %s has not finished; wait for it, or run `etcdctl del --prefix %s` and restore again", b, b.prefix)
	case got.Keys != b.want.Keys:
		return 0, fmt.Errorf("%s %w", b, ErrOtherKeys)
	}
	return got.Base, nil
}

// String names the place for errors.
func (b *Backend) String() string { return "etcd's prefix " + b.prefix }

// disown writes the cluster key again as it is. Each batch is conditional on that key's revision, so from then on none
// that is still on its way can take effect.
func (b *Backend) disown(ctx context.Context, epoch int64) (revision int64, _ error) {
	again := put(b.clusterKey(), nil)
	again.GetRequestPut().IgnoreValue = true
	answer, err := b.members.transact(ctx, &pb.TxnRequest{Compare: []*pb.Compare{modifiedAt(b.clusterKey(), epoch)}, Success: []*pb.RequestOp{again}})
	return answer.GetHeader().GetRevision(), err
}

func restoring(keys string, base int64) description {
	return description{Format: Format, Keys: keys, Base: base, Restoring: rand.Text()}
}
