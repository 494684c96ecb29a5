package bench

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	microsandbox, msbProgram = "microsandbox", "msb"
	msbImage                 = "localhost/bench:latest"
	// It refuses to start without authorities, though it is given no network.
	authorities = "/etc/ssl/certs/ca-certificates.crt"
)

// msbKernel returns the path of the library with its guests' kernel, which its packages have in lib beside bin.
func msbKernel(program string) (string, error) {
	program, err := filepath.EvalSymlinks(program)
	found, _ := filepath.Glob(filepath.Join(filepath.Dir(program), "../lib/libkrunfw.so*")) // a malformed pattern finds none
	if err == nil && len(found) == 0 {
		return "", errors.New("there is no libkrunfw in the directory lib beside that of " + program)
	}
	return append(found, "")[0], err
}

func (t *hostRun) includeMicrosandbox() error {
	if program, err := exec.LookPath(msbProgram); err == nil {
		kernel, err := msbKernel(program)
		if err != nil {
			return err
		}
		t.files, t.env = append(t.files, kernel, authorities), append(t.env, "MSB_LIBKRUNFW_PATH="+kernel)
	}
	return t.includeCLI(msbProgram)
}

// newMicrosandbox gives it a home of its own, with an image that has the busybox of one of our VMs. It gets none of the
// user's variables, which could name its hosted service.
func newMicrosandbox(ctx context.Context, from testVM) (msb commandLine, err error) {
	s := from.s
	if msb.path, err = exec.LookPath(msbProgram); err != nil {
		return msb, err
	}
	kernel := os.Getenv("MSB_LIBKRUNFW_PATH")
	if kernel == "" {
		if kernel, err = msbKernel(msb.path); err != nil {
			return msb, err
		}
	}
	msb.env = []string{"HOME=" + s.dir, "MSB_HOME=" + filepath.Join(s.dir, "m"), "MSB_PATH=" + msb.path, "MSB_LIBKRUNFW_PATH=" + kernel, "SSL_CERT_FILE=" + authorities}
	var busybox bytes.Buffer
	if err := s.client.ReadFile(ctx, from.id, "/usr/bin/busybox", &busybox); err != nil {
		return msb, err
	}
	archive := filepath.Join(s.dir, "image.tar")
	if err := writeBusyboxImage(archive, busybox.Bytes()); err != nil {
		return msb, err
	}
	_, err = msb.run(ctx, "load", "--quiet", "--input", archive)
	return msb, err
}

func writeBusyboxImage(path string, busybox []byte) error {
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	var errs []error
	add := func(h tar.Header, data []byte) {
		h.Mode, h.Size = 0o755, int64(len(data))
		errs = append(errs, w.WriteHeader(&h))
		_, err := w.Write(data)
		errs = append(errs, err)
	}
	add(tar.Header{Name: "bin/"}, nil)
	add(tar.Header{Name: "etc/"}, nil)
	add(tar.Header{Name: "bin/busybox"}, busybox)
	add(tar.Header{Name: "etc/passwd"}, []byte("root:x:0:0::/:/bin/sh\n"))
	for _, applet := range []string{"sh", "true", "stat", "rm"} {
		add(tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}, nil)
	}
	errs = append(errs, w.Close())
	layer, layerErr := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil })
	image, imageErr := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	tag, tagErr := name.NewTag(msbImage)
	err := errors.Join(append(errs, layerErr, imageErr, tagErr)...)
	if err == nil {
		image, err = mutate.AppendLayers(image, layer)
	}
	if err != nil {
		return err
	}
	return tarball.WriteToFile(path, tag, image)
}
