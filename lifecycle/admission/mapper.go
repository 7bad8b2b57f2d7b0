package admission

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
)

// ServiceAccountMapper is an [AppMapper] that reads a service account's app from
// its labels. It is a lifecycle.Worker.
type ServiceAccountMapper struct {
	worker
	client     kubernetes.Interface
	namespace  string
	convention labels.Convention
	accounts   cache.Indexer
}

const byUID = "uid"

// StartServiceAccountMapper watches the service accounts in namespace, or in all
// if it is empty. It returns only once it has them all.
func StartServiceAccountMapper(ctx context.Context, client kubernetes.Interface, namespace string, convention labels.Convention) (*ServiceAccountMapper, error) {
	if client == nil {
		return nil, errors.New("map service accounts: the client is nil")
	}
	informer := coreinformers.NewServiceAccountInformer(client, namespace, 0, cache.Indexers{
		byUID: func(obj any) ([]string, error) { return []string{string(obj.(*corev1.ServiceAccount).UID)}, nil },
	})
	m := &ServiceAccountMapper{client: client, namespace: namespace, convention: convention, accounts: informer.GetIndexer()}
	var err error
	m.worker, err = startWorker(ctx, lifecycle.Plan{Name: "service accounts"}, func(ctx context.Context, c *lifecycle.Catacomb) error {
		err := informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, _ *cache.Reflector, err error) {
			if !informer.HasSynced() && !await.Transient(err) {
				c.Fail(err) // as for a missing permission, which waiting will not bring
			}
			logr.FromContextOrDiscard(ctx).V(1).Info("watch of service accounts ended", "error", err)
		})
		if err != nil {
			return err
		}
		err = c.Go("informer", func(ctx context.Context) error {
			informer.RunWithContext(ctx)
			return nil
		})
		if err != nil {
			return err
		}
		if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
			return await.Reason(ctx)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// AppFor returns the app of the service account with this UID. Once the mapper
// has been killed it fails, as its answers would go stale.
func (m *ServiceAccountMapper) AppFor(uid types.UID) (app string, ok bool, err error) {
	account, err := m.cached(uid)
	if account == nil {
		return "", false, err
	}
	app, ok = m.convention.AppOf(account.Labels)
	return app, ok, nil
}

func (m *ServiceAccountMapper) cached(uid types.UID) (*corev1.ServiceAccount, error) {
	select {
	case <-m.catacomb.Dying():
		return nil, errors.New("the service account mapper has stopped")
	default:
	}
	found, err := m.accounts.ByIndex(byUID, string(uid))
	if len(found) == 0 || uid == "" {
		return nil, err
	}
	return found[0].(*corev1.ServiceAccount), nil
}

// appForUser also asks the server about an account too new for the informer,
// whose first objects would otherwise go unlabelled.
func (m *ServiceAccountMapper) appForUser(ctx context.Context, user authenticationv1.UserInfo) (app string, ok bool, err error) {
	qualified, isAccount := strings.CutPrefix(user.Username, "system:serviceaccount:")
	namespace, name, _ := strings.Cut(qualified, ":")
	watched := m.namespace == "" || namespace == m.namespace
	if !isAccount || !watched || user.UID == "" {
		return "", false, nil
	}
	account, err := m.cached(types.UID(user.UID))
	if account == nil && err == nil {
		account, err = m.client.CoreV1().ServiceAccounts(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		return "", false, nil
	}
	if err != nil {
		return "", false, fmt.Errorf("get the service account: %w", err)
	}
	if string(account.UID) != user.UID { // a later account of the same name
		return "", false, nil
	}
	app, ok = m.convention.AppOf(account.Labels)
	return app, ok, nil
}
