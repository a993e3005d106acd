package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/audit"
	"proa.dev/proa/internal/registry"
)

func (c *call) write(ctx context.Context, verb string) error {
	body, err := wire.ReadBody(c.r)
	if err != nil {
		return err
	}
	var result registry.Result
	switch c.MayCreate = c.mayCreate; verb {
	case "delete":
		return c.delete(ctx, body)
	case "deletecollection":
		return c.deleteCollection(ctx, body)
	case "patch":
		result, err = c.patch(ctx, body)
	case "create":
		result, err = c.put(ctx, body, "CreateOptions", c.server.Registry.Create)
	default:
		result, err = c.put(ctx, body, "UpdateOptions", c.server.Registry.Update)
	}
	if err != nil {
		return err
	}
	code := http.StatusOK
	if result.Created {
		code = http.StatusCreated
	}
	if result.Object == nil {
		return c.succeed(code, nil)
	}
	return c.respond(code, result.Object)
}

func (c *call) succeed(code int, details *metav1.StatusDetails) error {
	status := &metav1.Status{TypeMeta: wire.StatusType, Status: metav1.StatusSuccess, Details: details}
	if details == nil {
		status.Code = int32(code)
	}
	return c.format.Respond(c.w, c.r, code, status)
}

// put serves the verbs whose body is a whole object.
func (c *call) put(ctx context.Context, body []byte, optionsKind string,
	write func(context.Context, *registry.Request, registry.Object) (registry.Result, error),
) (registry.Result, error) {
	options := c.patchOptions()
	faults := metavalidation.ValidateCreateOptions(&metav1.CreateOptions{DryRun: options.DryRun, FieldManager: options.FieldManager, FieldValidation: options.FieldValidation})
	if len(faults) > 0 {
		return registry.Result{}, invalidOptions(optionsKind, faults)
	}
	obj := c.New()
	if err := c.decode(wire.ContentType(c.r), body, obj); err != nil {
		return registry.Result{}, err
	}
	return write(ctx, &c.Request, obj)
}

func (c *call) decode(contentType string, body []byte, into registry.Object) error {
	stray, err := wire.Decode(contentType, body, into)
	if err != nil {
		return err
	}
	got := into.GetObjectKind().GroupVersionKind()
	// Eviction has been the same in both its versions, and clients still send the old one.
	isOldEviction := got.Group == "policy" && got.Version == "v1beta1" && c.Subresource == "eviction"
	switch {
	case got.Kind != "" && got.Kind != c.Kind.Kind:
		return apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %s", got.Kind, got.Version, c.Kind.Kind))
	case !got.GroupVersion().Empty() && got.GroupVersion() != c.Kind.GroupVersion() && !isOldEviction:
		return apierrors.NewBadRequest(fmt.Sprintf("the API version in the data (%s) does not match the expected API version (%s)", got.GroupVersion(), c.Kind.GroupVersion()))
	}
	audit.Received(c.r.Context(), into)
	return c.StrayFields(stray)
}

func (c *call) patch(ctx context.Context, body []byte) (registry.Result, error) {
	kind, options := types.PatchType(wire.ContentType(c.r)), c.patchOptions()
	switch kind {
	case types.JSONPatchType, types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType:
	default:
		return registry.Result{}, negotiation.NewUnsupportedMediaTypeError([]string{
			string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType)})
	}
	if faults := metavalidation.ValidatePatchOptions(&options, kind); len(faults) > 0 {
		return registry.Result{}, invalidOptions("PatchOptions", faults)
	}
	if kind != types.ApplyYAMLPatchType {
		audit.ReceivedPatch(ctx, body)
		return c.server.Registry.Patch(ctx, &c.Request, kind, body)
	}
	config := &unstructured.Unstructured{}
	config.SetGroupVersionKind(c.Kind)
	if err := c.decode(string(wire.YAML), body, config); err != nil {
		return registry.Result{}, err
	}
	return c.server.Registry.Apply(ctx, &c.Request, config, options.Force != nil && *options.Force)
}

// patchOptions reads the query into the request. The options of create and update are a subset.
func (c *call) patchOptions() metav1.PatchOptions {
	options := metav1.PatchOptions{DryRun: c.query["dryRun"], FieldManager: c.query.Get("fieldManager"), FieldValidation: c.query.Get("fieldValidation")}
	if c.query.Has("force") {
		options.Force = new(c.query.Get("force") != "0" && !strings.EqualFold(c.query.Get("force"), "false"))
	}
	c.DryRun, c.FieldValidation = len(options.DryRun) > 0, options.FieldValidation
	c.FieldManager = cmp.Or(options.FieldManager, programOf(c.r.UserAgent()))
	return options
}

// programOf returns the field manager of a client that names none.
func programOf(userAgent string) string {
	program, _, _ := strings.Cut(userAgent, "/")
	program = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, program)
	return strings.ToValidUTF8(program[:min(len(program), metavalidation.FieldManagerMaxLength)], "")
}

func invalidOptions(kind string, faults field.ErrorList) error {
	return apierrors.NewInvalid(metav1.SchemeGroupVersion.WithKind(kind).GroupKind(), "", faults)
}
