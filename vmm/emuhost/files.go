package emuhost

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/internal/emulated"
)

// bufferSize is large because each system call is dear on the emulated CPU.
const bufferSize = 256 << 10

// listFiles returns every file and folder that the command needs. Symbolic links stand for what they point at.
func listFiles(c Command) ([]string, error) {
	programs := append([]string{c.Path}, c.Tools...)
	libraries, err := emulated.SharedLibraries(programs...)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, root := range slices.Concat(programs, libraries, c.Files) {
		if !filepath.IsAbs(root) {
			return nil, fmt.Errorf("copy %q to the emulated host: the path is not absolute", root)
		}
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			root += "/" // has the walk follow a link
		}
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			paths = append(paths, filepath.Clean(path))
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("copy to the emulated host: %w", err)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

func sendFiles(w io.Writer, paths []string) error {
	archive := tar.NewWriter(w)
	for _, path := range paths {
		if err := sendFile(archive, path); err != nil {
			return fmt.Errorf("copy %s to the emulated host: %w", path, err)
		}
	}
	return archive.Close()
}

func sendFile(archive *tar.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: path, Mode: int64(info.Mode().Perm()), Typeflag: tar.TypeDir}
	if info.IsDir() {
		return archive.WriteHeader(header)
	}
	if !info.Mode().IsRegular() {
		return errors.New("it is neither a regular file nor a folder")
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyBuffer(archive, struct{ io.Reader }{f}, make([]byte, bufferSize))
	return err
}

func receiveFiles(r io.Reader) error {
	archive := tar.NewReader(r)
	buffer := make([]byte, bufferSize)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = receiveFile(header, archive, buffer)
		}
		if err != nil {
			return fmt.Errorf("copy files to the emulated host: %w", err)
		}
	}
}

func receiveFile(header *tar.Header, content io.Reader, buffer []byte) error {
	if header.Typeflag == tar.TypeDir {
		return os.MkdirAll(header.Name, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(header.Name), 0o755); err != nil {
		return err
	}
	// A library that is there already may be in use by this very process.
	_ = os.Remove(header.Name)
	f, err := os.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, header.FileInfo().Mode())
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, buffer)
	return errors.Join(err, f.Close())
}
