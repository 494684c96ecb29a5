# The script build runs nfpm in the folder that holds the tarball's tree.
name: ramify
arch: amd64
platform: linux
version: ${VERSION}
version_schema: none
section: admin
priority: optional
maintainer: The ramify authors
homepage: https://github.com/ramify-vmm/ramify
license: Apache-2.0
description: |
  virtual machine monitor that branches running Linux VMs
  Each child starts from the exact memory, disk and CPU state of its source,
  which stops for about a millisecond. ramify needs no root. Where KVM cannot
  run Linux, it runs on a host whose CPU QEMU emulates.
recommends: [qemu-system-x86, e2fsprogs, ca-certificates]
contents:
  - {src: bin/*, dst: /usr/bin/}
  - {src: lib/systemd/user/*, dst: /usr/lib/systemd/user/}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/doc/ramify, dst: /usr/share/doc/ramify}
  - {src: share/doc/ramify/LICENSE, dst: /usr/share/doc/ramify/copyright}
  - {src: share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  # Debian's zsh looks here, and not in site-functions.
  - {src: share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/}
