package wire

// ShellVariable, given a shell's path on the kernel's command line, makes the agent
// print ShellBanner once the guest is up, and become that shell, which runs each
// line from the console. So the same initramfs serves under a VMM that has no vsock.
const (
	ShellVariable = "ramify_shell"
	ShellBanner   = "ramify-agent: the guest is up"
)
