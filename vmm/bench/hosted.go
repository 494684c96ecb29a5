package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/vmm/doctor"
)

// A hostRun is the suites that run on one kind of host.
type hostRun struct {
	emulated bool
	say      func(string)
	// files, tools and env are those of an [emurun.Command].
	files, tools, env []string

	suites     []Suite
	ownNetwork []Suite // those that run in a network namespace
}

// A networkSuite changes the network devices of the host that it runs on.
type networkSuite interface{ configuresNetwork() }

// includeLinux fetches what a Linux guest boots from, so that package guest finds
// it in the cache on either host. The image is a built-in one, or empty for the default.
func (t *hostRun) includeLinux(ctx context.Context, image string) error {
	kernel, err := guest.FindKernel(ctx, t.say)
	if err != nil {
		return err
	}
	initramfs, err := guest.AgentInitramfs(ctx, kernel)
	if err != nil {
		return err
	}
	root, err := guest.Image(ctx, cmp.Or(image, defaultImage), t.say)
	if err != nil {
		return err
	}
	agent, err := program.Find(program.Agent)
	if err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	t.files = append(t.files, filepath.Dir(kernel.ELF), initramfs, root)
	t.tools, t.env = append(t.tools, agent), append(t.env, "XDG_CACHE_HOME="+cache)
	return err
}

// RunHosted runs suites one after another, each with a daemon of its own, and
// gives each report to found, also that of a suite that failed midway. A failure
// does not stop the other suites.
//
// A suite runs in this process if this machine's KVM can run its guest. For the
// others this same program is started on an emulated host, so it must begin with
// [Spawned].
func RunHosted(ctx context.Context, suites []Suite, o Options, found func(*Report)) error {
	for _, suite := range suites {
		if err := suite.Check(); err != nil {
			return err
		}
	}
	say := func(text string) { o.progress(text, 0, 0) }
	direct, emulated := &hostRun{say: say}, &hostRun{say: say, emulated: true}
	kvm := doctor.Probe(ctx)
	var errs []error
	for _, suite := range suites {
		t := direct
		onKVM, err := fitsKVM(suite, o.Host, kvm)
		if !onKVM {
			t = emulated
		}
		if err == nil {
			err = suite.prepare(ctx, t)
		}
		// The emulated host has its network to itself anyway.
		if _, configures := suite.(networkSuite); err == nil && configures && onKVM {
			t.ownNetwork = append(t.ownNetwork, suite)
		} else if err == nil {
			t.suites = append(t.suites, suite)
		}
		if !errors.Is(err, errNotHere) {
			errs = append(errs, suiteError(suite, err))
		}
	}
	errs = append(errs, runHere(ctx, direct.suites, doctor.KVM, o, found),
		spawn(ctx, direct.ownNetwork, doctor.KVM, o, found, inNamespace), emulated.runEmulated(ctx, o, found))
	return errors.Join(errs...)
}

func fitsKVM(suite Suite, want string, kvm doctor.Result) (bool, error) {
	fits := kvm.Level == doctor.Linux || kvm.Level == doctor.Ring3 && !suite.needsLinux()
	if !fits && want == doctor.KVM {
		return false, fmt.Errorf("%s: unset RAMIFY_HOST, or %s", kvm.Reason, kvm.Remedy)
	}
	return fits && want != doctor.Emulated, nil
}

func suiteError(suite Suite, err error) error {
	if err == nil {
		return nil
	}
	name, _ := suite.describe()
	return fmt.Errorf("%s: %w", name, err)
}

// runHere runs suites on this host's /dev/kvm. Only the caller knows whether the host is emulated.
func runHere(ctx context.Context, suites []Suite, kind string, o Options, found func(*Report)) error {
	var errs []error
	for _, suite := range suites {
		if ctx.Err() != nil {
			return errors.Join(append(errs, ctx.Err())...)
		}
		name, _ := suite.describe()
		s := newSession(nil, func(task string, done, total int) { o.progress(name+": "+task, done, total) })
		s.emulated = kind == doctor.Emulated
		err := s.setUp(ctx, o.Dir)
		if err == nil {
			var r *Report
			r, err = s.run(ctx, suite, describeHost(kind, program.Version(), ""))
			found(r)
		}
		errs = append(errs, suiteError(suite, afterCleanUp(ctx, err, s.tearDown)))
	}
	return errors.Join(errs...)
}
