//go:build linux && ha

package ha

import (
	"io"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/federation/admin"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/server/servertest"
)

func TestEveryServerServesTheFederation(t *testing.T) {
	ctx, config, quiet := t.Context(), startEtcd(t).config(), admin.Report{Out: io.Discard}
	leader, member := servertest.Start(t, on(config)), servertest.Start(t)
	follower := another(t, leader, config)
	hubAt := func(c *servertest.Cluster) (hub *admin.Hub) {
		federated := rest.CopyConfig(c.Config)
		federated.Host += api.Path
		servertest.Eventually(t, func() (err error) {
			hub, err = admin.Connect(ctx, federated, quiet)
			return err
		})
		return hub
	}
	reaches := func(hub *admin.Hub, name string) {
		must(hub.Client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: named(name)}, metav1.CreateOptions{}))
		servertest.Eventually(t, func() error {
			_, err := member.Client.CoreV1().ConfigMaps("default").Get(ctx, name, metav1.GetOptions{})
			return err
		})
	}
	must(0, admin.TurnOn(ctx, follower.Config, quiet))
	must(0, hubAt(leader).Join(ctx, admin.Candidate{Name: "paris", Admin: member.Config}))
	reaches(hubAt(follower), "first")
	late := another(t, leader, config)
	leader.Stop()
	reaches(hubAt(late), "second")
}
