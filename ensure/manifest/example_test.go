package manifest_test

import (
	"fmt"
	"testing/fstest"

	"github.com/kubekeep/kubekeep/ensure/manifest"
)

func ExampleLoad() {
	files := fstest.MapFS{ // or an embed.FS, or os.DirFS
		"deploy/account.yaml":  {Data: []byte("apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: web\n")},
		"deploy/settings.json": {Data: []byte(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}`)},
	}
	objects, err := manifest.Load(files, "deploy")
	if err != nil {
		panic(err)
	}
	for _, obj := range objects {
		fmt.Println(obj.GetKind(), obj.GetName())
	}
	// Output:
	// ServiceAccount web
	// ConfigMap settings
}
