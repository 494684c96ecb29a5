package main

const receive, proxyDir = "snapshot/receive.go", "vmm/daemon/internal/proxy/"

const folderDir = "vmm/worker/internal/folderfs/"

func testsIn(pkg, pattern string) tests { return tests{pkg: pkg, pattern: pattern} }

func siteTests(pattern string) tests { return testsIn("./vmm/daemon/internal/egress", pattern) }

func moveTests(pattern string) tests { return testsIn("./tests/migrate", pattern) }

func secretTests(pattern string) tests { return testsIn("./"+services+"secrets", pattern) }

// guards keep a hostile guest, worker or file from harming others.
var guards = []mutation{
	mutate("move: the departure is durable", moveTests("OneCopy"), services+"sandbox/migrate.go", replace("err := g.Sync(); err != nil", "err := error(nil); err != nil")),
	mutate("move: an unfit processor", testsIn("./"+services+"peer", "Unfit"), services+"peer/receive.go", replace("cmp.Or(r.check(), hostFits.Wait())", "r.check()")),
	mutate("move: a VM arrives with its last record", moveTests("OneCopy"), services+"sandbox/arrive.go", replace("rec.Arriving = false", "rec.Arriving = true")),
	mutate("pull: an absent page is not read", testsIn("./snapshot", "Pull"), "snapshot/layer.go", replace("if err = cmp.Or(err, f.checkPresent(r)); err", "if err")),
	mutate("pull: an absent page is not copied", testsIn("./snapshot", "Pull"), "snapshot/layer.go", replace("cmp.Or(err, f.checkPresent(s.Run))", "err")),
	mutate("pull: a chunk's digest", testsIn("./snapshot", "Pull"), "snapshot/pull.go", replace("digestOf(data) != c.Digest", "false")),
	mutate("move: a held VM starts nothing", moveTests("HoldsStill"), services+"sandbox/vm.go", replace("err := v.Read().Held(); err != nil", "err := error(nil); err != nil")),
	mutate("move: a held guest stays paused", moveTests("HoldsStill"), services+"sandbox/suspend.go", replace("if r.Read().Departure != nil {", "if false {")),
	mutate("move: a removal is noted", moveTests("HoldsStill"), services+"sandbox/vm.go", replace(`arrival != ""`, `arrival == "never"`)),
	mutate("move: only the target's home responds", moveTests("TargetIsGone"), services+"peer/peer.go", replace("err == nil && hmac.Equal(", "err != nil || hmac.Equal(")),
	mutate("guard: a folder's names", testsIn("./"+folderDir, "NoNameOrLink"), folderDir+"table.go", remove(` && name != ".."`)),
	mutate("guard: a read-only folder", testsIn("./"+folderDir, "ReadOnly"), folderDir+"locate.go", replace("if f.readOnly {", "if false {")),
	mutate("guard: a folder's set-ID bits", testsIn("./"+folderDir, "SetID"), folderDir+"attributes.go", replace("unix.S_ISVTX | 0o777", "0o7777")),
	mutate("guard: a folder's identity", testsIn("./"+folderDir, "Replaced"), folderDir+"folder.go", replace("grant.Identity != identity", "false")),
	mutate("guard: a batch's bytes", testsIn("./devices", "ABatch"), "devices/virtio.go", remove("bytes += written")),
	mutate("guard: a batch's frames", testsIn("./devices", "ABatch"), "devices/net.go", replace("chains += count;", "chains++;")),
	mutate("guard: a batch ends", machineTests("Hostile"), "devices/net.go", replace("chains >= batchChains", "false")),
	mutate("guard: the buffers of many connections", testsIn("./vmm/worker/internal/netstack", "LargeBuffers"), "vmm/worker/internal/netstack/splice.go",
		remove("endpoint.SocketOptions().SetSendBufferSize(bufferSize, true)")),
	mutate("guard: a handshake ends with its session", testsIn("./vmm/worker/internal/netstack", "Outlives"), "vmm/worker/internal/netstack/session.go",
		replace("endpoint.Abort()", "_ = endpoint")),
	mutate("guard: a reset is no end of file", testsIn("./vmm/internal/netio", "AReset"), "vmm/internal/netio/stream.go", replace("if s.reset {", "if false {")),
	mutate("guard: a sandbox's traffic token", testsIn("./vmm/daemon", "BeyondLoopback"), services+"httpapi/e2b/box.go", remove("!s.PublicPorts || ")),
	mutate("guard: an allowed range opens no more", testsIn("./"+services+"httpapi/e2b", "StaysDenied"), services+"httpapi/e2b/network.go", replace("bit < part.Bits()", "bit < part.Bits()-1")),
	mutate("guard: a slow reader of a process", testsIn("./guest/agent", "FarBehind"), "guest/agent/fanout.go", replace("r.queued > maxLag", "false")),
	mutate("guard: a call meets a suspension", testsIn("./vmm/daemon", "KeepsFallingIdle"), services+"sandbox/idle.go", replace("if v.Read().Idle() {", "if false {")),
	mutate("guard: a preview's key", testsIn("./vmm/daemon/internal/httpapi/sandkiln", "AKey"), "vmm/daemon/internal/httpapi/sandkiln/origin.go",
		replace("string(kind) + p.documentedPrefix()", "kind")),
	mutate("guard: a preview's sandbox", testsIn("./vmm/daemon/internal/httpapi/sandkiln", "ItsOrigin"), "vmm/daemon/internal/httpapi/sandkiln/origin.go",
		remove("h.Add(httpapi.PolicyHeader, sandboxPolicy)")),
	mutate("guard: a completed name's rules", testsIn("./vmm/daemon/internal/egress", "ShortName"), "vmm/daemon/internal/egress/nameserver.go",
		replace("return fw.policy.checkName(whole) != nil", "return false")),
	mutate("guard: the TLS server name", siteTests("TLSServerName"), proxyDir+"proxy.go", replace("c.Policy.Admit(siteName(hello.ServerName)) == nil", "true")),
	mutate("guard: TLS that is not recognised", siteTests("TLSServerName"), proxyDir+"proxy.go", replace("c.notWeb(ofResponse)", "nil")),
	mutate("guard: a request that is not recognised", siteTests("SpeakFirst"), proxyDir+"proxy.go", replace("c.notWeb(ofRequest)", "nil")),
	mutate("guard: each request's host", siteTests("EachRequest"), proxyDir+"http.go", replace("siteName(r.Host)); err != nil", "siteName(r.Host)); false")),
	mutate("guard: an upgrade to HTTP/2", siteTests("EachRequest"), proxyDir+"http.go", remove(`r.Header.Del("Upgrade")`)),
	mutate("guard: a response that was cut off", siteTests("EndsAsItsServer"), proxyDir+"http.go", replace("!whole && r.ProtoMajor == 1", "!whole && false")),
	mutate("guard: a secret's server is verified", secretTests("NotVerified"), proxyDir+"intercept.go", replace("return site.Verify(ctx, state.PeerCertificates)", "return nil")),
	mutate("guard: a secret's request names its host", secretTests("HostAlone"), proxyDir+"intercept.go", replace("host != name", "host == \"\"")),
	mutate("guard: a secret's ports", secretTests("HostAlone"), services+"egress/host.go", remove("\tcase !h.MayBeAt(to):\n")),
	mutate("guard: a secret that was taken away", secretTests("OpenConnection"), proxyDir+"intercept.go", replace("now := c.Policy.Intercept(name)", "now := site")),
	mutate("guard: an error that quotes a secret", secretTests("NoErrorShows"), proxyDir+"http.go", replace("(err); !ok {", "(err); !ok && false {")),
	mutate("guard: the authority's names", testsIn("./"+services+"trust", "HostsAlone"), services+"trust/authority.go", replace(`[]string{cmp.Or(domain, "invalid")}`, `[]string{cmp.Or(domain, "invalid")}[:0]`)),
	mutate("guard: a layer is what its id says", storeTests("ByItsID"), receive, replace("got != want", "got != want && false")),
	mutate("guard: a digest is checked", storeTests("ByItsID"), receive, replace("err == nil && part.Digest != id", "err == nil && part.Digest == \"\"")),
	mutate("guard: a chunk's digest", storeTests("AnyDamageOnTheWay"), "snapshot/import.go", replace("err = errChecksum", "err = nil")),
	mutate("guard: shared pages are compared", storeTests("AForgedFamily"), "snapshot/import.go", replace("bytes.Equal(got, local)", "bytes.Equal(got, got[:])")),
	mutate("guard: a shared chunk is hashed", storeTests("AForgedFamily"), "snapshot/import.go", replace("return got == want, nil", "return true, nil")),
	mutate("guard: only a family shares", storeTests("AnUnrelatedSnapshotWith"), "snapshot/importplan.go", replace("HasPrefix(id, family)", "HasPrefix(id, family[:0])")),
	mutate("guard: damage is not exported", storeTests("NotExported"), "snapshot/partcache.go", replace("layers[e.value] = true", "_ = e")),
	mutate("guard: storage gets no login", testsIn("./vmm/internal/registry", "OnlyAnAddress"), "vmm/internal/registry/redirect.go", remove(`req.Header.Del("Authorization")`)),
	mutate("guard: where a registry redirects", testsIn("./vmm/internal/registry", "MayRedirect"), "vmm/internal/registry/redirect.go", replace("to.Host == from.Host", `to.Host != ""`)),
	mutate("guard: a manifest stays", storeTests("ByItsID"), "snapshot/tags.go", replace("if isDamage(err) {", "if err == nil || isDamage(err) {")),
	mutate("guard: every seal", storeTests("PlainFiles"), receive, replace("seals&needed != needed", "seals&needed == 0")),
	mutate("guard: a writable layer is copied", storeTests("CanWrite"), receive, remove("l.untrustedBy.Store(lt)")),
	mutate("guard: layers fit their machine", storeTests("MustFit"), receive, replace("pages > maxWeight", "pages > 2*maxWeight")),
	mutate("guard: a manifest's runs", storeTests("EachLimit"), "snapshot/codec.go", remove("d.runs += len(list)")),
	mutate("guard: the layers' runs", storeTests("CountTogether"), receive, replace("*total += l.runs", "*total = l.runs")),
	mutate("guard: holes are skipped", storeTests("ItsClaims"), "snapshot/layer.go", replace("empty = true", "empty = false")),
	mutate("guard: hidden CPUID", testsIn("./vmm/internal/machine/cpu", "Forged"), "vmm/internal/machine/cpu/fit.go", remove("checkLeaves(c.cpuid), ")),
	mutate("guard: hidden MSRs", testsIn("./vmm/internal/machine/cpu", "Forged"), "vmm/internal/machine/cpu/fit.go", remove(", checkMSRs(c.msrs)")),
	mutate("guard: the devices' state", machineTests("StateIsBounded"), "vmm/state.go", replace("err = errLargeBoard", "_ = errLargeBoard")),
	mutate("guard: a watcher's backlog", machineTests("WhatWaits"), "vmm/watchers.go", remove("s.runs.Add(event.runs())")),
}
