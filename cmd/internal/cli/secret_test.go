package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func secretsOf(t *testing.T, stdin string, flags ...string) (string, error) {
	var n api.Network
	for _, flag := range flags {
		n.Secrets = append(n.Secrets, api.Secret{Name: flag})
	}
	err := (&App{Stdin: strings.NewReader(stdin)}).readSecrets(t.Context(), &n)
	return fmt.Sprint(n.Secrets), err
}

func TestASecretComesFromAVariableOrAFile(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("KEY", "mine\n")
	if err := os.WriteFile(filepath.Join(home, "a=b@c"), []byte("filed"), 0o600); err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[string]string{
		"KEY@a.test":                       "[{KEY [a.test] mine  }]",
		"KEY@a.test,b.test:1 KEY@c.test":   "[{KEY [a.test b.test:1 c.test] mine  }]",
		"KEY@a.test KEY@b.test=~/a=b@c":    "[{KEY [a.test b.test] filed  }]",
		"KEY@a.test A@b.test=- B@b.test=-": "[{KEY [a.test] mine  } {A [b.test] 1  } {B [b.test] 2  }]",
	} {
		if got, err := secretsOf(t, "A=1\nB=2", strings.Fields(flags)...); got != want || err != nil {
			t.Errorf("%s gives %s, %v", flags, got, err)
		}
	}
}

func TestASecretsFileIsReadAsPeopleSaveIt(t *testing.T) {
	for content, want := range map[string]string{
		"sk-1\n": "sk-1", "\ufeff sk-1 \r\n\r\n": "sk-1", "\xff\xfes\x00k\x00\r\x00\n\x00": "sk", "c2s=": "c2s=", "A_c2==\n": "A_c2==", "id=1; k=2": "id=1; k=2",
		"KEY=sk-1": "sk-1", "export KEY = 'sk-1'\n": "sk-1", "# keys\r\nKEY=old\r\nKEYS=2\r\nKEY=\"sk-1\" # new\r\n": "sk-1",
	} {
		if got, err := secretsOf(t, content, "KEY@h=-"); got != "[{KEY [h] "+want+"  }]" || err != nil {
			t.Errorf("%q gives %s, %v", content, got, err)
		}
	}
}

func TestABadSecretFlagNamesItsCauseAndNoValue(t *testing.T) {
	for _, c := range []struct{ flags, stdin, want string }{
		{"KEY", "", "takes NAME@HOST"},
		{"KEY=sk-1@a.test", "", "takes no value"},
		{"KEY@a.test=sk-1", "", "no such file"},
		{"KEY@a.test=/", "", "is a directory"},
		{"NOT_SET_ANYWHERE@a.test", "", "no such variable"},
		{"KEY@a.test=- KEY@b.test=b", "", "two files"},
		{"KEY@a.test=-", "OTHER_KEY=sk-1", "nor a line KEY=VALUE"},
		{"KEY@a.test=-", "-----BEGIN KEY-----\nsk-1", "on one line"},
	} {
		if _, err := secretsOf(t, c.stdin, strings.Fields(c.flags)...); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "sk-1") {
			t.Errorf("%s: got %v, want %s", c.flags, err, c.want)
		}
	}
}
