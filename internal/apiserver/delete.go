package apiserver

import (
	"context"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/audit"
)

// deleteOptions come from the body, or from the query if there is none.
func (c *call) deleteOptions(body []byte) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}}
	if len(body) > 0 {
		if _, err := wire.Decode(wire.ContentType(c.r), body, options); err != nil {
			return nil, err
		}
		if options.Kind != "DeleteOptions" && options.Kind != "" {
			return nil, apierrors.NewBadRequest("the body of a delete must be DeleteOptions, not " + options.Kind)
		}
		// A dry run that was asked for anywhere must not delete.
		options.DryRun = append(options.DryRun, c.query["dryRun"]...)
	} else if err := metascheme.ParameterCodec.DecodeParameters(c.query, metav1.SchemeGroupVersion, options); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	options.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("DeleteOptions"))
	c.DryRun = len(options.DryRun) > 0
	audit.Received(c.r.Context(), options)
	return options, nil
}

func (c *call) delete(ctx context.Context, body []byte) error {
	options, err := c.deleteOptions(body)
	if err != nil {
		return err
	}
	result, err := c.server.Registry.Delete(ctx, &c.Request, options)
	switch {
	case err != nil:
		return err
	case result.Deleted && !c.Resource.ReturnsDeleted():
		return c.succeed(http.StatusOK, &metav1.StatusDetails{Name: c.Name, Group: c.Resource.Group, Kind: c.Resource.Plural, UID: result.Object.GetUID()})
	case !result.Deleted && options.OrphanDependents != nil && !*options.OrphanDependents:
		return c.respond(http.StatusAccepted, result.Object)
	}
	return c.respond(http.StatusOK, result.Object)
}

// deleteCollection deletes what a list would return, and answers with that list.
func (c *call) deleteCollection(ctx context.Context, body []byte) error {
	options, err := c.deleteOptions(body)
	if err != nil {
		return err
	}
	page, err := c.page()
	if err != nil {
		return err
	}
	items := slices.Collect(page.items)
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(64) // enough to fill an fsync
	for _, item := range items {
		req := c.Request
		req.Name, req.OnWarning = item.Name, nil
		deletes.Go(func() error {
			if _, err := c.server.Registry.Delete(ctx, &req, options.DeepCopy()); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	if err := deletes.Wait(); err != nil {
		return err
	}
	return c.respondList(page.metadata, slices.Values(items))
}
