package admission_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

type apps map[types.UID]string

func (a apps) AppFor(uid types.UID) (string, bool, error) {
	if uid == "broken" {
		return "", false, errors.New("boom")
	}
	return a[uid], a[uid] != "", nil
}

func creation(uid types.UID, object string) *admissionv1.AdmissionRequest {
	return &admissionv1.AdmissionRequest{
		Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: []byte(object)},
		UserInfo: authenticationv1.UserInfo{UID: string(uid), Username: "system:serviceaccount:shop:robot"},
	}
}

func TestLabelAppsPatchesTheLeast(t *testing.T) {
	const (
		key      = "app.kubernetes.io/name"
		shop     = `{"metadata": {"labels": {"` + key + `": "shop"}}}`
		till     = `{"metadata": {"labels": {"` + key + `": "till"}}}`
		setKey   = `[{"op":"add","path":"/metadata/labels/app.kubernetes.io~1name","value":"shop"}]`
		setMap   = `[{"op":"add","path":"/metadata/labels","value":{"` + key + `":"shop"}}]`
		remove   = `[{"op":"remove","path":"/metadata/labels/app.kubernetes.io~1name"}]`
		setWhole = `[{"op":"add","path":"/metadata","value":{"labels":{"` + key + `":"shop"}}}]`
	)
	changed := func(change func(*admissionv1.AdmissionRequest)) *admissionv1.AdmissionRequest {
		request := creation("s", "{}")
		change(request)
		return request
	}
	update := func(uid types.UID, old, object string) *admissionv1.AdmissionRequest {
		request := creation(uid, object)
		request.Operation = admissionv1.Update
		request.OldObject.Raw = []byte(old)
		return request
	}
	through := func(subresource string, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionRequest {
		request.SubResource = subresource
		return request
	}
	binding := creation("s", till)
	binding.Kind.Kind = "Binding"
	review := admission.LabelApps(apps{"s": "shop", "t": "till"}, labels.Convention{})
	for name, test := range map[string]struct {
		request *admissionv1.AdmissionRequest
		patch   string
	}{
		"no metadata":                 {creation("s", `{"spec": {"metadata": {"labels": {}}}}`), setWhole},
		"no labels":                   {creation("s", `{"metadata": {"name": "a"}, "future": [1e999]}`), setMap},
		"null labels":                 {creation("s", `{"metadata": {"labels": null}}`), setMap},
		"other labels":                {creation("s", `{"metadata": {"labels": {"a~b/c": "d"}}}`), setKey},
		"already right":               {creation("s", shop), ""},
		"another app's name":          {creation("s", till), setKey},
		"an unknown requester":        {creation("x", "{}"), ""},
		"update by another app":       {update("t", shop, shop), ""},
		"relabel by another app":      {update("t", shop, till), setKey},
		"unlabel by another app":      {update("t", shop, `{"metadata": {}}`), setMap},
		"update of an unlabelled one": {update("t", "{}", "{}"), ""},
		"labelling as another app":    {update("t", "{}", shop), remove},
		"labelling as itself":         {update("t", "{}", till), ""},
		"relabel through status":      {through("status", update("t", shop, till)), setKey},
		"labelling through status":    {through("status", update("t", "{}", shop)), remove},
		"a scale":                     {through("scale", update("t", "{}", "{}")), ""},
		"labelling through binding":   {through("binding", creation("s", till)), remove},
		"labelling by a Binding":      {binding, remove},
		"relabel by a person":         {update("x", shop, till), ""},
		"an access review":            {changed(func(r *admissionv1.AdmissionRequest) { r.Kind.Group = "authorization.k8s.io" }), ""},
		"a subresource":               {changed(func(r *admissionv1.AdmissionRequest) { r.SubResource = "eviction" }), ""},
		"a delete": {changed(func(r *admissionv1.AdmissionRequest) {
			r.Operation = admissionv1.Delete
			r.Object.Raw = nil
		}), ""},
	} {
		response, err := review(t.Context(), test.request)
		require.NoError(t, err, name)
		require.True(t, response.Allowed, name)
		require.Equal(t, test.patch, string(response.Patch), name)
	}
	for _, request := range []*admissionv1.AdmissionRequest{creation("broken", "{}"), creation("s", `{"metadata": 1}`)} {
		_, err := review(t.Context(), request)
		require.Error(t, err)
	}

	legacy, err := labels.Legacy("app")
	require.NoError(t, err)
	response, err := admission.LabelApps(apps{"s": `"a~b"`}, legacy)(t.Context(), creation("s", shop))
	require.NoError(t, err)
	require.Equal(t, `[{"op":"add","path":"/metadata/labels/app","value":"`+labels.Value(`"a~b"`)+`"}]`, string(response.Patch))
}

func stopAtEnd(t *testing.T, w lifecycle.Worker) { t.Cleanup(func() { require.NoError(t, stop(w)) }) }

func stop(w lifecycle.Worker) error {
	w.Kill()
	return w.Wait()
}

func robot(app string) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{Name: "robot", Labels: labels.ForApp(app)}
}

func TestTheMapperIsSyncedAtStartAndNeverStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := ensuretest.New()
		accounts := cluster.Client.CoreV1().ServiceAccounts("shop")
		first := contract.Must(t, accounts, robot("shop"), ensure.Created).Object.UID
		mapper, err := admission.StartServiceAccountMapper(t.Context(), cluster.Client, "", labels.Convention{})
		require.NoError(t, err)
		appFor := func(uid types.UID) string {
			app, ok, err := mapper.AppFor(uid)
			require.NoError(t, err)
			require.Equal(t, app != "", ok)
			return app
		}
		require.Equal(t, "shop", appFor(first))

		contract.Must(t, accounts, robot("till"), ensure.Updated)
		synctest.Wait()
		require.Equal(t, "till", appFor(first))

		require.NoError(t, ensure.Delete(t.Context(), accounts, "robot"))
		second := contract.Must(t, accounts, robot("stock"), ensure.Created).Object.UID
		synctest.Wait()
		require.Equal(t, [2]string{"", "stock"}, [2]string{appFor(first), appFor(second)})

		require.NoError(t, stop(mapper))
		_, _, err = mapper.AppFor(second)
		require.ErrorContains(t, err, "has stopped")
	})
}

func TestAnAccountTooNewForTheInformerIsFound(t *testing.T) {
	cluster := ensuretest.New()
	cluster.Client.PrependWatchReactor("*", clienttesting.DefaultWatchReactor(watch.NewFake(), nil))
	mapper, err := admission.StartServiceAccountMapper(t.Context(), cluster.Client, "shop", labels.Convention{})
	require.NoError(t, err)
	stopAtEnd(t, mapper)
	uid := contract.Must(t, cluster.Client.CoreV1().ServiceAccounts("shop"), robot("shop"), ensure.Created).Object.UID
	for requester, labelled := range map[types.UID]bool{uid: true, "its predecessor": false} {
		response, err := admission.LabelApps(mapper, labels.Convention{})(t.Context(), creation(requester, "{}"))
		require.NoError(t, err)
		require.Equal(t, labelled, response.Patch != nil)
	}
}

func forbid(cluster *ensuretest.Cluster, verb, resource string) {
	cluster.Client.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(corev1.Resource(resource), "", errors.New("no"))
	})
}

func TestAMapperThatMayNotListFailsToStart(t *testing.T) {
	cluster := ensuretest.New()
	forbid(cluster, "list", "serviceaccounts")
	_, err := admission.StartServiceAccountMapper(t.Context(), cluster.Client, "", labels.Convention{})
	require.True(t, apierrors.IsForbidden(err), err)
}
