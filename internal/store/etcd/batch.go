package etcd

import (
	"context"
	"math/rand/v2"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"proa.dev/proa/internal/store"
)

// A batch is one request to etcd. Its outcome is learnt from the watch, since the answer may be lost.
type batch struct {
	id      uint64
	epoch   int64
	commits []*commit // by slot

	// Backend.mu guards these.
	seen        bool // the watch has shown it
	untraceable bool // the watch has skipped revisions that it may be in
}

func newBatch(epoch int64) *batch { return &batch{id: rand.Uint64() | 1, epoch: epoch} }

// recognise replaces the transactions that the watch has shown with this server's own, whose objects are decoded.
func (own *batch) recognise(txns txnSet, first int64) {
	own.seen = true
	for slot, c := range own.commits {
		if revision := first + int64(slot); txns[revision] != nil {
			txns[revision], c.txn.Revision, c.followed = c.txn, revision, true
		}
	}
}

// request writes the head outside the nested transactions, where etcd counts it against its quota.
func (b *Backend) request(own *batch) *pb.TxnRequest {
	head := manifest{batch: own.id, deletes: map[string]byte{}}
	ops := make([]*pb.RequestOp, 1, 1+len(own.commits))
	for slot, c := range own.commits {
		nested := &pb.TxnRequest{}
		for _, op := range c.conditions() {
			nested.Compare = append(nested.Compare, b.holds(op))
			if op.Value != nil {
				nested.Success = append(nested.Success, put(b.objectKey(op.Key), append([]byte{byte(slot)}, op.Value...)))
			} else if !op.Keep {
				nested.Success = append(nested.Success, remove(b.objectKey(op.Key), nil))
				head.deletes[op.Key] = byte(slot)
			}
		}
		ops = append(ops, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: nested}})
	}
	ops[0] = put(b.headKey(), head.encode())
	return &pb.TxnRequest{Compare: []*pb.Compare{modifiedAt(b.clusterKey(), own.epoch)}, Success: ops}
}

func (b *Backend) try(request *pb.TxnRequest) (*pb.TxnResponse, error) {
	return once(b.life, b.members, attemptTimeout, func(ctx context.Context, l *link) (*pb.TxnResponse, error) { return l.Txn(ctx, request) })
}

// send answers a batch's commits, and returns those that have had no effect and should be sent again.
func (b *Backend) send(own *batch) (again []*commit) {
	answer, err := b.try(b.request(own))
	certain := b.catchUp(own, answer, err) == nil
	b.mu.Lock()
	b.inFlight = nil
	b.mu.Unlock()
	for _, c := range own.commits {
		switch {
		case c.followed:
			c.finish(nil)
		case own.seen:
			c.finish(b.conflict(c))
		case !certain || own.untraceable:
			c.finish(errUnknownOutcome())
		case err == nil || isOutage(err):
			again = append(again, c)
		case isTooLarge(err) && len(own.commits) > 1:
			c.alone, again = true, append(again, c)
		case is(err, rpctypes.ErrNoSpace) && !slices.ContainsFunc(c.txn.Ops, func(op store.Op) bool { return op.Value != nil }):
			c.finish(b.sendBare(c, own.epoch))
		default:
			c.finish(refusal(err))
		}
	}
	return again
}

// catchUp returns once the watch has shown the batch, or never will.
func (b *Backend) catchUp(own *batch, answer *pb.TxnResponse, err error) error {
	switch {
	case err == nil:
		return b.await(b.life, answer.Header.Revision)
	case is(err, rpctypes.ErrNoSpace):
		return b.sync(b.life) // etcd stores the write that fills it, and refuses it all the same
	case !isOutage(err):
		return nil
	}
	for {
		revision, err := b.disown(b.life, own.epoch)
		if err == nil {
			return b.await(b.life, revision)
		}
		if !isOutage(err) || b.life.Err() != nil {
			return err
		}
	}
}

func (b *Backend) conflict(c *commit) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.deposed(c) {
		return ErrDeposed
	}
	return store.ErrConflict
}

// sendBare deletes from a full etcd, which takes nothing that has a put in it. So the head is deleted rather than
// written, and only the answer tells the outcome.
func (b *Backend) sendBare(c *commit, epoch int64) error {
	request := b.request(&batch{epoch: epoch, commits: []*commit{c}})
	request.Success[0] = remove(b.headKey(), nil)
	answer, err := b.try(request)
	switch {
	case err != nil && !isOutage(err):
		return refusal(err)
	case err != nil || b.await(b.life, answer.Header.Revision) != nil:
		return errUnknownOutcome()
	case !answer.Succeeded || !answer.Responses[1].GetResponseTxn().Succeeded:
		return b.conflict(c)
	}
	c.txn.Revision = b.revision(answer.Header.Revision, 0)
	return nil
}
