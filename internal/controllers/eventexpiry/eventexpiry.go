// Package eventexpiry deletes Events some time after they were last written.
package eventexpiry

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
)

// New returns a controller that keeps each Event for ttl.
func New(ttl time.Duration) control.Controller {
	return control.For("event-expiry", func(v *control.View, event *corev1.Event) []control.Action {
		if event.DeletionTimestamp != nil || !v.Reached(lastWritten(event).Add(ttl)) {
			return nil
		}
		return []control.Action{control.Call("expire "+event.Name, func(ctx context.Context, client *control.Client) error {
			req, err := client.Request(event, "")
			if err != nil {
				return err
			}
			req.Admitted = true // in stock, etcd drops them: no webhook sees that or can prevent it
			unchanged := &metav1.Preconditions{UID: &event.UID, ResourceVersion: &event.ResourceVersion}
			_, err = client.Registry.Delete(ctx, req, &metav1.DeleteOptions{Preconditions: unchanged})
			return err
		})}
	})
}

// lastWritten goes by the server's clock. The times in an event's own fields are by its author's.
func lastWritten(event *corev1.Event) time.Time {
	last := event.CreationTimestamp.Time
	for _, entry := range event.ManagedFields {
		if entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}
