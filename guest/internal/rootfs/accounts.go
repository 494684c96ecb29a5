package rootfs

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

const (
	userID = 1000
	// Debian's policy fixes these groups' numbers.
	mailGroup, shadowGroup = 8, 42
)

// sudoRules spares sudo the lookup of the host's name, which changes at each branch.
const sudoRules = "Defaults !fqdn\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n"

// addAccounts adds the distribution's accounts, and "user". None has a password.
func (r *root) addAccounts(context.Context) error {
	users, usersErr := r.read("usr/share/base-passwd/passwd.master")
	groups, groupsErr := r.read("usr/share/base-passwd/group.master")
	sudoers, sudoersErr := r.read("etc/sudoers")
	if err := errors.Join(usersErr, groupsErr, sudoersErr); err != nil {
		return err
	}
	// Before Debian 12, apt's own script added the account that it downloads with.
	if !strings.Contains(users, "\n_apt:") {
		users += "_apt:*:100:65534::/nonexistent:/usr/sbin/nologin\n"
	}
	users += fmt.Sprintf("user:*:%d:%[1]d:user:/home/user:/bin/bash\n", userID)
	groups = strings.Replace(groups, "\nsudo:*:27:\n", "\nsudo:*:27:user\n", 1) + fmt.Sprintf("user:*:%d:\n", userID)

	shadowed := func(row []string) string { return "x:" + row[2] + ":" + row[3] }
	err := errors.Join(
		r.add(
			file("etc/passwd", rewriteAccounts(users, shadowed)),
			file("etc/group", rewriteAccounts(groups, shadowed)),
			file("etc/subuid", "user:100000:65536\n"), file("etc/subgid", "user:100000:65536\n"),
			file("etc/security/opasswd", "").withMode(0o600),
			file("etc/sudoers", sudoers).withMode(0o440), file("etc/sudoers.d/user", sudoRules).withMode(0o440),
		),
		r.addAs(0, shadowGroup,
			file("etc/shadow", rewriteAccounts(users, func([]string) string { return "*:::::::" })).withMode(0o640),
			file("etc/gshadow", rewriteAccounts(groups, func(row []string) string { return "*::" + row[3] })).withMode(0o640),
		),
		r.addAs(0, mailGroup, directory("var/mail", 0o2775)),
	)
	return errors.Join(err, r.addHome())
}

// rewriteAccounts replaces what follows the name in each line of a table.
// A row is the name, the password, the number, and the remaining fields.
func rewriteAccounts(table string, rest func(row []string) string) (text string) {
	for line := range strings.SplitSeq(table, "\n") {
		if row := strings.SplitN(line, ":", 4); len(row) == 4 {
			text += row[0] + ":" + rest(row) + "\n"
		}
	}
	return text
}

func (r *root) addHome() error {
	// A login shell puts pip's directory on PATH only if it exists.
	entries := []entry{directory("home/user", 0o755), directory("home/user/.local", 0o755), directory("home/user/.local/bin", 0o755)}
	for _, name := range []string{".bashrc", ".bash_logout", ".profile"} {
		text, err := r.read("etc/skel/" + name)
		if err != nil {
			return err
		}
		entries = append(entries, file("home/user/"+name, text))
	}
	return r.addAs(userID, userID, entries...)
}

// setUpPAM does the work of pam-auth-update for the one profile that there is. It also writes that
// program's state, without which it would take the files for the administrator's and never add to them.
func (r *root) setUpPAM(context.Context) error {
	profile, err := r.read("usr/share/pam-configs/unix")
	if err != nil {
		return err
	}
	entries := []entry{file("var/lib/pam/seen", "unix\n")}
	for _, name := range []string{"auth", "account", "password", "session", "session-noninteractive"} {
		template, err := r.read("usr/share/pam/common-" + name)
		if err != nil {
			return err
		}
		kind := strings.TrimSuffix(name, "-noninteractive")
		_, rules, _ := strings.Cut(profile, "\n"+strings.ToUpper(kind[:1])+kind[1:]+"-Initial:\n")
		rule, _, found := strings.Cut(strings.TrimLeft(rules, " \t"), "\n")
		if !found {
			return fmt.Errorf("PAM's profile unix has no rule for %s", kind)
		}
		rule += "\n"
		// The primary block jumps over a rule that denies. A session has no such block of its own.
		state, primary, additional := "Module: unix\n"+rule, kind+"\t"+strings.Replace(rule, "=end", "=1", 1), ""
		if kind == "session" {
			const permit = "[default=1]\t\t\tpam_permit.so\n"
			state, primary, additional = "Module: null\n"+permit+state, kind+"\t"+permit, primary
		}
		variable := "$" + strings.Replace(name, "-noninteractive", "_nonint", 1)
		config := strings.NewReplacer(variable+"_primary\n", primary, variable+"_additional\n", additional).Replace(template)
		entries = append(entries, file("etc/pam.d/common-"+name, config), file("var/lib/pam/"+name, state))
	}
	return r.add(entries...)
}
