package audit

import (
	"context"
	"errors"
	"net/http"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/registry"
)

// A Site is an Auditor for one of a server's APIs.
type Site struct {
	*Auditor
	root string
}

// At returns the Site of the API whose URLs start with root.
func (a *Auditor) At(root string) Site { return Site{a, root} }

// Witness is a registry.Witness. It records a controller's write as the request that stock's would have sent.
func (a Site) Witness(ctx context.Context, req *registry.Request, verb string, body runtime.Object,
	write func(context.Context) (registry.Result, error),
) (registry.Result, error) {
	asked := authorizer.AttributesRecord{
		User: req.User, Verb: verb, ResourceRequest: true, Namespace: req.Namespace, Name: req.Name,
		APIGroup: req.Resource.Group, APIVersion: req.Resource.Version, Resource: req.Resource.Plural, Subresource: req.Subresource,
	}
	if verb == "create" && req.Subresource == "" {
		asked.Name = ""
	}
	ctx, rec := a.begin(ctx, asked)
	if rec == nil {
		return write(ctx)
	}
	last := auditapi.StagePanic
	defer func() { rec.end(ctx, last) }()
	rec.RequestURI, rec.UserAgent = a.root+pathOf(asked), req.FieldManager
	result, err := registry.Result{}, errNotRecorded
	if rec.reach(ctx, auditapi.StageRequestReceived) {
		Received(ctx, body)
		result, err = write(ctx)
	}
	rec.ResponseStatus = &metav1.Status{Code: http.StatusOK}
	switch {
	case err != nil:
		Answered(ctx, statusOf(err))
	case result.Object != nil:
		Answered(ctx, result.Object)
	}
	if result.Created {
		rec.ResponseStatus.Code = http.StatusCreated
	}
	last = auditapi.StageResponseComplete
	return result, err
}

func pathOf(asked authorizer.AttributesRecord) string {
	root := path.Join("/apis", asked.APIGroup, asked.APIVersion)
	if asked.APIGroup == "" {
		root = "/api/" + asked.APIVersion
	}
	if asked.Namespace != "" {
		root += "/namespaces/" + asked.Namespace
	}
	return path.Join(root, asked.Resource, asked.Name, asked.Subresource)
}

func statusOf(err error) *metav1.Status {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewInternalError(err)
	}
	return new(known.Status())
}
