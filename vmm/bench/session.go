package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

// label marks each VM of a run. Its value is the run's name.
const label = "ramify.bench"

// A session makes a run's VMs, tags and pools, and knows them from the user's.
// Only create is for concurrent use.
type session struct {
	client   *client.Client
	progress func(task string, done, total int)
	name     string

	// These are noted before they are asked for, since a request that was
	// interrupted may have been carried out.
	tags, pools []string

	// The rest is for a session with a daemon of its own.
	dir       string // for any file
	emulated  bool
	configure func(*settings.Config)        // may be nil
	named     int                           // by newTag
	undo      []func(context.Context) error // what tearDown does, last first
}

func newSession(c *client.Client, progress func(string, int, int)) *session {
	return &session{client: c, progress: progress, name: "bench-" + strings.ToLower(rand.Text()[:12])}
}

func (s *session) labels() map[string]string { return map[string]string{label: s.name} }

// create makes one VM.
func (s *session) create(ctx context.Context, req api.CreateRequest) (api.Sandbox, error) {
	req.Labels = s.labels()
	// One that was interrupted could appear after the clean-up. A resume is soon over.
	if req.SnapshotTag != "" {
		ctx = context.WithoutCancel(ctx)
	}
	return s.client.CreateOne(ctx, req, nil)
}

// source boots a guest that has run one command, as a user's would have before
// it is stored.
func (s *session) source(ctx context.Context, g Guest) (id string, err error) {
	s.progress("booting "+g.String(), 0, 0)
	vm, err := s.create(ctx, g.coldBoot())
	if err != nil {
		return "", err
	}
	return vm.ID, g.probe(ctx, s.client, vm.ID)
}

// store makes a snapshot of a VM.
func (s *session) store(ctx context.Context, vm, purpose string) (tag string, err error) {
	tag = s.name + "-" + purpose
	s.tags = append(s.tags, tag)
	_, err = s.client.Branch(ctx, vm, api.BranchRequest{Tag: tag})
	return tag, err
}

// newTag returns a name that no tag of the run has had. Only a daemon that is discarded gets these.
func (s *session) newTag() string {
	s.named++
	return fmt.Sprintf("%s-%d", s.name, s.named)
}

// pool keeps VMs of a tag warm, in a pool of the same name.
func (s *session) pool(ctx context.Context, tag string, warm int) error {
	s.pools = append(s.pools, tag)
	_, err := s.client.CreatePool(ctx, api.PoolRequest{Name: tag, SnapshotTag: tag, Warm: warm})
	return err
}

// vms lists the run's VMs. It checks the label itself, because they are about
// to be removed, and a daemon may ignore a filter that it does not know.
func (s *session) vms(ctx context.Context) (ids []string, err error) {
	listed, err := s.client.Labelled(ctx, s.labels())
	for _, vm := range listed {
		if vm.Labels[label] == s.name {
			ids = append(ids, vm.ID)
		}
	}
	return ids, err
}

func (s *session) cleanUp(ctx context.Context) error {
	var errs []error
	removeAll := func(names []string, remove func(context.Context, string) error) {
		for _, name := range names {
			if err := remove(ctx, name); !api.HasCode(err, api.CodeNotFound) {
				errs = append(errs, err)
			}
		}
	}
	removeAll(s.pools, s.client.RemovePool)
	vms, err := s.vms(ctx)
	removeAll(vms, s.client.Remove)
	removeAll(s.tags, s.client.RemoveSnapshot)
	if err := errors.Join(append(errs, err)...); err != nil {
		return fmt.Errorf("VMs labelled %s=%s, and tags and pools named after that, may be left: %w", label, s.name, err)
	}
	return nil
}
