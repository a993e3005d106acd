package etcd

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrDeposed refuses a write whose [Fence] has moved.
var ErrDeposed = errors.New("this server no longer leads")

// The other errors reach the API's clients, whose next step depends on the code. None asks for a retry, which client-go
// would make by itself.

func errUnreachable() error {
	return apierrors.NewServiceUnavailable("this server can't reach etcd; try another, or wait until most of etcd's members run")
}

func errUnknownOutcome() error {
	return apierrors.NewTimeoutError("etcd did not answer in time, so the write may or may not have been stored; read the object before trying again", 0)
}

func errFull() error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusInsufficientStorage,
		Message: "etcd is full (database space exceeded), so only reads and deletes work; delete objects or raise etcd's " +
			"--quota-backend-bytes, then run `etcdctl defrag --cluster` and `etcdctl alarm disarm`",
	}}
}

// IsFull reports whether a write was refused because etcd has reached its quota.
func IsFull(err error) bool {
	refused, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && refused.Status().Code == http.StatusInsufficientStorage
}

// isTooLarge is true of etcd's refusal, and of gRPC's, which comes first for a far larger request.
func isTooLarge(err error) bool {
	return is(err, rpctypes.ErrRequestTooLarge) || is(err, rpctypes.ErrTooManyOps) ||
		status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// refusal explains why etcd would not take a transaction.
func refusal(err error) error {
	switch {
	case is(err, rpctypes.ErrNoSpace):
		return errFull()
	case is(err, rpctypes.ErrTooManyOps):
		return apierrors.NewRequestEntityTooLargeError("the write touches more keys than etcd takes at once; split it, or raise etcd's --max-txn-ops")
	case isTooLarge(err):
		return apierrors.NewRequestEntityTooLargeError("the object is larger than etcd takes; make it smaller, or raise etcd's --max-request-bytes")
	case is(err, rpctypes.ErrTooManyRequests):
		return apierrors.NewTooManyRequests("etcd is overloaded", 1)
	}
	return fmt.Errorf("etcd refused the write: %w", err)
}
