package dirsync

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// recordHeader begins a record. Each file then has its path, a zero byte, its mode in 2 bytes, its digest, and
// the two stamps in 8 bytes each. Numbers are little-endian.
const (
	recordHeader = "ramify sync 1\n"
	fixedBytes   = 2 + len(digest{}) + 8 + 8
	maxRecord    = 128 << 20
)

// A record says what two directories had in common after their last sync. It is a file in the guest, so that it
// branches, rolls back and travels with the files. A guest gains nothing by forging it: a local file
// is replaced or deleted only if the record has the digest of its present contents.
type record struct {
	name string
	// prefix leads from the record's directory to the one that is being synced.
	prefix string
	raw    []byte
	files  []synced
}

// A synced file was equal on both sides while they had these stamps.
type synced struct {
	path string
	version
	localStamp, remoteStamp uint64
}

// loadRecord prefers that of an enclosing pair of directories, so that a part of a project can be synced alone.
func (s *syncer) loadRecord(ctx context.Context) (r record, _ error) {
	var candidates []record
	for local, remote, prefix := s.local, s.remote, ""; ; local, remote = path.Dir(local), path.Dir(remote) {
		key := sha256.Sum256([]byte(local + "\x00" + remote))
		candidates = append(candidates, record{name: hex.EncodeToString(key[:16]), prefix: prefix})
		if local == "/" || path.Base(local) != path.Base(remote) {
			break
		}
		prefix = path.Base(local) + "/" + prefix
	}
	for _, r = range slices.Backward(candidates) {
		data := newRecordBuffer()
		if err := s.guest.ReadFile(ctx, s.vm, wire.SyncDir+"/"+r.name, data); api.HasCode(err, api.CodeNotFound) {
			continue
		} else if err != nil {
			return r, err
		}
		r.raw, r.files = data.Bytes, decode(string(data.Bytes))
		break
	}
	return r, nil
}

func newRecordBuffer() *wire.BoundedBuffer {
	return &wire.BoundedBuffer{Limit: maxRecord, TooLarge: fmt.Errorf("the VM's record of the last sync is over %d MiB; remove %s in it", maxRecord>>20, wire.SyncDir)}
}

// decode takes a damaged record for none, with which a sync outwards overwrites nothing.
func decode(data string) (files []synced) {
	data, ok := strings.CutPrefix(data, recordHeader)
	for last := ""; ok && data != ""; last = files[len(files)-1].path {
		var f synced
		if f.path, data, _ = strings.Cut(data, "\x00"); len(data) < fixedBytes || filetree.Compare(last, f.path) >= 0 {
			return nil
		}
		fixed := []byte(data[:fixedBytes])
		f.mode = uint32(binary.LittleEndian.Uint16(fixed))
		stamps := fixed[2+copy(f.digest[:], fixed[2:]):]
		f.localStamp, f.remoteStamp = binary.LittleEndian.Uint64(stamps), binary.LittleEndian.Uint64(stamps[8:])
		files, data = append(files, f), data[fixedBytes:]
	}
	return files
}

func (f synced) append(data []byte, prefix string) []byte {
	data = append(append(append(data, prefix...), f.path...), 0)
	data = append(binary.LittleEndian.AppendUint16(data, uint16(f.mode)), f.digest[:]...)
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, f.localStamp), f.remoteStamp)
}

// split returns the files that are being synced, without the prefix, and those before and after them.
func (r record) split() (before, known, after []synced) {
	start, _ := slices.BinarySearchFunc(r.files, r.prefix, func(f synced, prefix string) int { return filetree.Compare(f.path, prefix) })
	end := start
	for ; end < len(r.files) && strings.HasPrefix(r.files[end].path, r.prefix); end++ {
		r.files[end].path = r.files[end].path[len(r.prefix):]
	}
	return r.files[:start], r.files[start:end], r.files[end:]
}

func (s *syncer) saveRecord(ctx context.Context, last record, before []synced, rows []row, after []synced) error {
	data := append(make([]byte, 0, len(last.raw)), recordHeader...)
	for _, f := range before {
		data = f.append(data, "")
	}
	for i := range rows {
		if f := rows[i].last; f.mode != filetree.Absent {
			f.path = rows[i].path
			data = f.append(data, last.prefix)
		}
	}
	for _, f := range after {
		data = f.append(data, "")
	}
	if bytes.Equal(data, last.raw) {
		return nil
	}
	// ext4 writes a file that replaces another out early. A guest that then crashed would have the record, but
	// empty files, and the next sync outwards would take those for its changes. So the old record goes first.
	var changes bytes.Buffer
	out := filetree.NewWriter(&changes)
	_ = out.Add(filetree.Entry{Path: last.name}) // it goes to memory
	_ = out.Add(filetree.Entry{Path: last.name, Mode: syscall.S_IFREG | 0o600, Size: int64(len(data))})
	_, _ = out.Write(data)
	_ = out.Close()
	return s.guest.WriteTree(ctx, s.vm, wire.SyncDir, "0:0", &changes, func(body io.Reader) error {
		_, err := io.Copy(io.Discard, io.LimitReader(body, filetree.MaxPath))
		return err
	})
}
