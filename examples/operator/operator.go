// Package operator is a small controller-runtime operator. Its tests show how to use proatest.
package operator

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Setup has m keep a Deployment for each Greeter. It deletes nothing: that is the garbage collector's job.
func Setup(m manager.Manager) error {
	c := m.GetClient()
	return builder.ControllerManagedBy(m).For(&Greeter{}).Owns(&appsv1.Deployment{}).Complete(reconcile.AsReconciler(c, reconciler{c}))
}

type reconciler struct{ client client.Client }

func (r reconciler) Reconcile(ctx context.Context, greeter *Greeter) (reconcile.Result, error) {
	if greeter.DeletionTimestamp != nil {
		return reconcile.Result{}, nil
	}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: greeter.Namespace, Name: greeter.Name}}
	_, err := controllerutil.CreateOrPatch(ctx, r.client, deployment, func() error {
		shape(&deployment.Spec, greeter)
		return controllerutil.SetControllerReference(greeter, deployment, r.client.Scheme())
	})
	if err == nil && greeter.Status.Ready != deployment.Status.ReadyReplicas {
		greeter.Status.Ready = deployment.Status.ReadyReplicas
		err = r.client.Status().Update(ctx, greeter)
	}
	return reconcile.Result{}, err
}

func shape(spec *appsv1.DeploymentSpec, greeter *Greeter) {
	if spec.Selector == nil {
		spec.Template.Labels = map[string]string{"greeter": greeter.Name}
		spec.Selector = &metav1.LabelSelector{MatchLabels: spec.Template.Labels}
		spec.Template.Spec.Containers = []corev1.Container{{Name: "hello", Image: "images.example/hello:1"}}
	}
	spec.Replicas = &greeter.Spec.Replicas
	spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "GREETING", Value: greeter.Spec.Greeting}}
}
