package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/egress"
)

const recordVersion = 1

// A record is what the next daemon needs to know of a VM.
type record struct {
	Version int `json:"version"`
	api.Sandbox
	Created time.Time `json:"created"`
	Ended   time.Time `json:"ended,omitzero"`
	// Env is laid under that of each command. It may hold secrets, so no answer shows it.
	Env []string `json:"env,omitempty"`
	// Leases tie the addresses that the guest was told to the names in its rules.
	Leases []egress.Lease `json:"leases,omitempty"`
	// TTL is the time that the VM is to get. Once it exists, Expires counts.
	TTL     time.Duration `json:"-"`
	Expires time.Time     `json:"expires,omitzero"`
	// Parent is the key of the last snapshot in the Lineage that it began with.
	Parent    string  `json:"parent,omitempty"`
	Lineage   lineage `json:"lineage,omitempty"`
	PoolID    string  `json:"pool_id,omitempty"`
	Workspace string  `json:"workspace,omitempty"`
	// Socket is the name of its worker's socket.
	Socket string `json:"socket,omitempty"`
	// Suspensions maps the tags of the suspensions that the VM came through to
	// their snapshots' ids. It may replace those, and no others.
	Suspensions map[string]string `json:"suspensions,omitempty"`
	// RollingBack says that the guest may still have a snapshot's identity and clock.
	RollingBack bool `json:"rolling_back,omitempty"`
	// Console is kept here once the worker is gone.
	Console []byte `json:"console,omitempty"`
}

// startClock begins the time to live.
func (r *record) startClock() {
	if r.TTL > 0 {
		r.Expires = time.Now().Add(r.TTL)
		r.ExpiresAtUnix = r.Expires.Add(time.Second - 1).Unix()
	}
}

// records is a folder with a file for each VM. The files are not synced: a
// crash of the host that loses them has ended the VMs too.
type records struct{ dir string }

func recordsIn(dir string) records { return records{dir: filepath.Join(dir, "vms")} }

func (rs records) path(id string) string { return filepath.Join(rs.dir, id+".json") }

func (rs records) save(r record) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	draft := rs.path(r.ID) + ".new"
	if err = os.WriteFile(draft, data, 0o600); err == nil {
		err = os.Rename(draft, rs.path(r.ID))
	}
	if err != nil {
		return fmt.Errorf("write the record of VM %s: %w", r.Name, errors.Join(err, removeFile(draft)))
	}
	return nil
}

func (rs records) remove(id string) error { return removeFile(rs.path(id)) }

// load reads every record. debris is the files that were left half written.
func (rs records) load() (all []record, debris []string, err error) {
	entries, err := os.ReadDir(rs.dir)
	if err != nil {
		return nil, nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(rs.dir, entry.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		var r record
		err = json.Unmarshal(data, &r)
		switch {
		case r.Version > recordVersion:
			return nil, nil, fmt.Errorf("%s was written by a newer ramify; use that one, or another home", path)
		case err == nil && path == rs.path(r.ID):
			all = append(all, r)
		default:
			debris = append(debris, path)
		}
	}
	return all, debris, nil
}

// CountRunning counts the VMs that a manager in dir last knew to be running.
// It changes nothing, and a folder that cannot be read has none.
func CountRunning(dir string) (n int) {
	all, _, _ := recordsIn(dir).load()
	for _, r := range all {
		if r.State == api.StateRunning {
			n++
		}
	}
	return n
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
