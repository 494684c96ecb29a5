// Package peer sends a running VM to another daemon, and takes one in. Neither trusts the other.
//
// The target decides a move: the VM has arrived once its record there is durable. The source durably
// notes its departure before its last snapshot, and from then on lets the guest run only if the
// target has said that the VM has not arrived and never will. docs/internals/migration.md has the steps.
package peer

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/jsondir"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
)

// A Service is one daemon's end of all transfers. It is safe for concurrent use.
type Service struct {
	// Shared has the snapshots of which another daemon has a copy.
	Shared *Shared

	store   *store.Store
	network hostio.Network
	doubts  sync.Map // by the ids of transfers
	// removed has a file for each VM that arrived, and was removed before its source had confirmed that.
	removed jsondir.Dir[struct{}]

	mu       sync.Mutex
	key      []byte              // signs the grants; guarded by mu
	expected map[string]*session // by the transfer's id; guarded by mu
}

// New returns a service that keeps its files in dir, which it makes when a first VM is expected.
func New(dir string, st *store.Store, network hostio.Network) *Service {
	return &Service{
		Shared: &Shared{store: st}, store: st, network: network,
		removed: jsondir.Dir[struct{}]{Path: dir, Durable: true}, expected: map[string]*session{},
	}
}

// sign returns the grant of a transfer. The key outlasts the daemon, so a source can ask for the outcome
// at any later time, and no other home can give it a wrong one.
func (s *Service) sign(id string, mayCreate bool) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.key == nil {
		dir := s.removed.Path
		key, err := os.ReadFile(filepath.Join(dir, "key"))
		if errors.Is(err, fs.ErrNotExist) && mayCreate {
			key = []byte(rand.Text())
			err = cmp.Or(os.MkdirAll(dir, 0o700), osutil.SyncDir(filepath.Dir(dir)), osutil.WriteFile(filepath.Join(dir, "key"), func(f *os.File) error {
				_, err := f.Write(key)
				return err
			}))
		}
		if err != nil {
			return "", fmt.Errorf("get the key for grants: %w", err)
		}
		s.key = key
	}
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(id))
	return id + "." + hex.EncodeToString(mac.Sum(nil)), nil
}

// Admits reports whether this home has made a grant.
func (s *Service) Admits(grant string) bool {
	want, err := s.sign(idOf(grant), false)
	return err == nil && hmac.Equal([]byte(grant), []byte(want))
}

func idOf(grant string) string {
	id, _, _ := strings.Cut(grant, ".")
	return id
}

// NoteRemoval must succeed before the record of an unconfirmed arrival goes.
func (s *Service) NoteRemoval(id string) error { return s.removed.Save(id, struct{}{}) }

// NoteDoubt is for a transfer whose VM has a record that could be neither synced nor removed.
func (s *Service) NoteDoubt(id string) { s.doubts.Store(id, true) }
