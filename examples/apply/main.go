// Apply installs, upgrades or removes manifests as one bundle.
//
//	apply [-kubeconfig K] -name N -namespace NS [-prune] [-adopt] [-dry-run] [-wait] [-rollback] [-delete] FILE|DIR|-
//
// Without -kubeconfig it works on an empty in-memory cluster, which checks the files.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/ensure/manifest"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends even a rollback
	err := run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

type command struct {
	kubeconfig string
	id         bundle.ID
	timeout    time.Duration
	remove     bool
	dryRun     bool
	options    []bundle.Option
	paths      []string
}

func parse(args []string, stderr io.Writer) (c command, err error) {
	flags := flag.NewFlagSet("apply", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "use this `file`'s cluster instead of an in-memory one")
	flags.StringVar(&c.id.Name, "name", "", "the bundle's name (required)")
	flags.StringVar(&c.id.Namespace, "namespace", "", "the namespace of the bundle, and of objects that name none (required)")
	flags.DurationVar(&c.timeout, "timeout", 10*time.Minute, "give up after this long")
	flags.BoolVar(&c.remove, "delete", false, "delete the bundle; files are not read")
	flags.BoolVar(&c.dryRun, "dry-run", false, "show what would change")
	switches := map[*bool][]bundle.Option{
		&c.dryRun: {bundle.DryRun()},
		flags.Bool("prune", false, "delete members that are no longer in the files"):                {bundle.Prune()},
		flags.Bool("adopt", false, "take in existing objects that belong to no bundle"):             {bundle.Adopt()},
		flags.Bool("wait", false, "wait until objects are ready, and deleted ones are gone"):        {bundle.WaitReady(), bundle.WaitGone()},
		flags.Bool("rollback", false, "undo the writes if any fails"):                               {bundle.RollbackOnError()},
		flags.Bool("recreate", false, "delete and recreate objects whose immutable fields changed"): {bundle.For(nil, ensure.RecreateIfImmutable())},
		flags.Bool("allow-data-loss", false, "also delete Namespaces, CRDs and volumes"):            {bundle.AllowDataLoss()},
	}
	// Flags may follow a file: a -dry-run that came last must not be missed.
	for err = flags.Parse(args); err == nil && flags.NArg() > 0; err = flags.Parse(flags.Args()[1:]) {
		c.paths = append(c.paths, flags.Arg(0))
	}
	for on, options := range switches {
		if *on {
			c.options = append(c.options, options...)
		}
	}
	named := c.id.Name != "" && c.id.Namespace != ""
	hasWork := len(c.paths) > 0 || c.remove
	if err == nil && (!named || !hasWork) {
		err = errors.New("give -name, -namespace and a file, a directory or -; see -help")
	}
	return c, err
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	c, err := parse(args, stderr)
	if err != nil {
		return err
	}
	var objects []*unstructured.Unstructured
	if !c.remove {
		if objects, err = load(c.paths, stdin); err != nil {
			return err
		}
	}
	cluster, simulated, err := c.connect()
	if err != nil {
		return err
	}
	if c.kubeconfig == "" {
		fmt.Fprintln(stderr, "no -kubeconfig: using an in-memory cluster")
	}
	if c.dryRun {
		fmt.Fprintln(stderr, "dry run: nothing is stored")
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()

	status := statusLine(stderr)
	done := 0
	options := append(c.options, bundle.Progress(func(change bundle.Change) {
		simulated(change)
		done++
		status(fmt.Sprintf("%d done: %s %s %s", done, change.Action, change.GVK.Kind, change.Name))
	}))
	var report bundle.Report
	if c.remove {
		report, err = bundle.Delete(ctx, cluster, c.id, options...)
	} else {
		report, _, err = bundle.Ensure(ctx, cluster, c.id, objects, options...)
	}
	status("")
	fmt.Fprintln(stdout, report)
	return err
}

func load(paths []string, stdin io.Reader) (objects []*unstructured.Unstructured, err error) {
	for _, path := range paths {
		more, err := loadOne(path, stdin)
		if err != nil {
			return nil, err
		}
		if len(more) == 0 {
			return nil, fmt.Errorf("%s holds no objects", path)
		}
		objects = append(objects, more...)
	}
	return objects, nil
}

func loadOne(path string, stdin io.Reader) ([]*unstructured.Unstructured, error) {
	if path == "-" {
		return manifest.Read("standard input", stdin)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return manifest.Load(os.DirFS(filepath.Dir(path)), filepath.Base(path))
}

// connect also returns what stands in for an in-memory cluster's controllers.
func (c command) connect() (*bundle.Cluster, func(bundle.Change), error) {
	if c.kubeconfig == "" {
		memory := ensuretest.New()
		return memory.Bundles, func(change bundle.Change) {
			obj := &unstructured.Unstructured{}
			obj.SetGroupVersionKind(change.GVK)
			obj.SetNamespace(change.Namespace)
			obj.SetName(change.Name)
			_ = memory.MarkReady(obj) // it fails only for what was not stored
		}, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	cluster, err := bundle.Connect(config)
	return cluster, func(bundle.Change) {}, err
}

// statusLine returns a function that rewrites one line, on a terminal only.
func statusLine(w io.Writer) func(string) {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return func(string) {}
	}
	return func(text string) { fmt.Fprintf(w, "\r\x1b[K%.79s", text) }
}
