package agent

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// An account is whom a command runs as.
type account struct {
	credential *syscall.Credential // nil for the agent's own, which is root
	name, home string              // name is empty for an id that /etc/passwd lacks
}

func rootAccount() account { return account{name: "root", home: defaultHome} }

// findAccount reads USER[:GROUP], each a name or a number, as Docker does. It
// reads the files itself, since package os/user may use the C library.
func findAccount(spec, etc string) (account, error) {
	if spec == "" {
		return rootAccount(), nil
	}
	const name, id, group, members, home = 0, 2, 3, 3, 5 // the fields of passwd(5) and group(5)
	user, wanted, _ := strings.Cut(spec, ":")
	users, groups := readTable(etc+"/passwd", home+1), readTable(etc+"/group", members+1)
	find := func(table [][]string, key string) []string {
		if i := slices.IndexFunc(table, func(row []string) bool { return row[name] == key || row[id] == key }); i >= 0 {
			return table[i]
		}
		return []string{id: key, group: "0", home: ""}
	}
	entry := find(users, cmp.Or(user, "0"))
	gid := entry[group]
	if wanted != "" {
		gid = find(groups, wanted)[id]
	}
	a := account{credential: new(syscall.Credential), name: entry[name], home: cmp.Or(entry[home], "/")}
	if !parseID(entry[id], &a.credential.Uid) {
		return a, unknownAccount(fmt.Sprintf("there is no user %.64q in the guest's /etc/passwd", user))
	}
	if !parseID(gid, &a.credential.Gid) {
		return a, unknownAccount(fmt.Sprintf("there is no group %.64q in the guest's /etc/group", gid))
	}
	// As under Docker, a set-group-ID program cannot shed the primary group.
	a.credential.Groups = []uint32{a.credential.Gid}
	for _, row := range groups {
		var extra uint32
		if wanted == "" && entry[name] != "" && slices.Contains(strings.Split(row[members], ","), entry[name]) && parseID(row[id], &extra) && extra != a.credential.Gid {
			a.credential.Groups = append(a.credential.Groups, extra)
		}
	}
	return a, nil
}

type unknownAccount string

func (e unknownAccount) Error() string { return string(e) }
func (unknownAccount) Unwrap() error   { return wire.ErrUnknownUser }

func parseID(text string, id *uint32) bool {
	n, err := strconv.ParseUint(text, 10, 32)
	*id = uint32(n)
	return err == nil
}

// readTable returns the lines that have that many fields. An image need not have the file.
func readTable(path string, fields int) (rows [][]string) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) >= fields {
			rows = append(rows, row)
		}
	}
	return rows
}
