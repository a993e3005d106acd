package wire

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/audit"
)

// Respond answers with an object whose TypeMeta is set.
func (f Format) Respond(w http.ResponseWriter, r *http.Request, code int, obj runtime.Object) error {
	audit.Answered(r.Context(), obj)
	bare, err := f.Media.Bare(obj)
	if err != nil {
		return err
	}
	return f.RespondBare(w, r, code, obj.GetObjectKind().GroupVersionKind(), bare)
}

// RespondBare is Respond for an object that is already encoded.
func (f Format) RespondBare(w http.ResponseWriter, r *http.Request, code int, kind schema.GroupVersionKind, bare []byte) (err error) {
	body := NewBody(w, r, code, f)
	if *body.buffer, err = f.AppendBody(*body.buffer, kind, bare); err == nil {
		body.Close()
	}
	return err
}

// StatusType is the TypeMeta of a Status.
var StatusType = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}

// StatusOf returns what a client is told of an error.
func StatusOf(err error) *metav1.Status {
	var status metav1.Status
	var known apierrors.APIStatus
	switch {
	case errors.As(err, &known):
		status = known.Status()
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		status = apierrors.NewTimeoutError("the request did not complete in time: "+err.Error(), 0).Status()
	default:
		status = apierrors.NewInternalError(err).Status()
	}
	status.TypeMeta, status.Status = StatusType, metav1.StatusFailure
	if status.Code < http.StatusBadRequest || status.Code > 599 {
		status.Code = http.StatusInternalServerError
	}
	return &status
}

// Fail answers with the Status of an error.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	status := StatusOf(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	f, _ := Negotiate(r, Offer{Protobuf: true})
	_ = f.Respond(w, r, int(status.Code), status)
}

// NotFound is the error for a path that names nothing.
func NotFound() error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Details: &metav1.StatusDetails{},
		Message: "the server could not find the requested resource",
	}}
}

// MethodNotAllowed is the error for a verb that a path does not serve.
func MethodNotAllowed() error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Code: http.StatusMethodNotAllowed, Reason: metav1.StatusReasonMethodNotAllowed, Details: &metav1.StatusDetails{},
		Message: "the server does not allow this method on the requested resource",
	}}
}
