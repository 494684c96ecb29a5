//go:build linuxguest

package vmm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ramify-vmm/ramify/guest"
)

// The examples have no Output comments, since go test would then run them on a
// KVM that cannot run Linux.
func TestLinuxExamples(t *testing.T) {
	dir := t.TempDir()
	for name, variable := range map[string]string{
		"kernel": "RAMIFY_TEST_KERNEL", "initramfs": "RAMIFY_TEST_INITRAMFS", "modules": "RAMIFY_TEST_MODULES", "busybox.ext4": "RAMIFY_TEST_IMAGE",
	} {
		check(os.Symlink(os.Getenv(variable), filepath.Join(dir, name)))
	}
	t.Setenv(guest.DirVariable, dir)
	out, err := os.Create(filepath.Join(dir, "out"))
	check(err)
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out

	go booted() // beside the first example's boot
	Example()
	Example_fuzzer()
	ExampleResetLoop()
	ExampleDevice()

	const want = `hello from before the branch
%s: run 1, exit code 0
%n: run 1, exit code 139
%d: run 1, exit code 0
3 gives 9
5 gives 25
8 gives 64
the source draws 0x00000001
the child draws 0x00000002
the child draws 0x00000003
the source draws 0x00000002
the child's device stands at 3
`
	if got, err := os.ReadFile(out.Name()); string(got) != want {
		t.Errorf("the examples printed:\n%s(%v)\nwant:\n%s", got, err, want)
	}
}
