// Bench times kubekeep beside its peers in one run, and ends with a table of
// the ratios against their targets.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kubekeep/kubekeep/internal/e2e/controlplane"
)

// runner holds what the benchmarks share.
type runner struct {
	ctx    context.Context
	filter *regexp.Regexp
	// all adds the timings that have no target.
	all     bool
	budget  time.Duration
	rows    []row
	running *controlplane.Plane
}

func main() {
	filter := flag.String("run", "", "time only the work that matches this `regexp`")
	all := flag.Bool("all", false, "also time the work that has no target")
	budget := flag.Duration("time", 500*time.Millisecond, "time spent on each contender of each row")
	profile := flag.String("cpuprofile", "", "write a CPU profile, labelled by contender, to this `file`")
	flag.Parse()

	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	ctrllog.SetLogger(logr.Discard())
	s := &runner{ctx: ctx, filter: regexp.MustCompile(*filter), all: *all, budget: *budget}
	defer s.stopPlane()
	defer cancel()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	suites := []func(*runner){benchEnsure, benchLifecycle, benchWebhookClient, benchAdmission, benchBundles, benchFleets, benchChildrenWrites, benchManifests}
	if s.all {
		suites = append(suites, benchOperations, benchConvert, benchWaves, benchShapes, benchFakes, benchFootprint)
	}
	for _, suite := range suites {
		suite(s)
	}
	s.printTable()
}

// plane returns the control plane, which it starts if none is running.
func (s *runner) plane() *controlplane.Plane {
	if s.running == nil {
		s.running = must(controlplane.Start())
	}
	return s.running
}

// stopPlane keeps the objects of one benchmark from slowing the next.
func (s *runner) stopPlane() {
	if s.running != nil {
		check(s.running.Stop())
		s.running = nil
	}
}

func (s *runner) namespace() string {
	namespaces := kubernetes.NewForConfigOrDie(s.plane().Config).CoreV1().Namespaces()
	return must(namespaces.Create(s.ctx, &corev1.Namespace{GenerateName: "bench-"}, metav1.CreateOptions{})).Name
}

// check panics, so that a failed contender is never timed and the control plane
// still stops.
func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func expect[T comparable](got, want T) {
	if got != want {
		panic(fmt.Sprintf("got %v, want %v", got, want))
	}
}
