package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

// Many is the upper bound of a command that takes any number of arguments.
const Many = math.MaxInt

// UsageError adds the command's usage line to err.
func UsageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nusage: %s", err, cmd.UseLine())
}

// Arity accepts from least to most arguments.
func Arity(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return UsageError(cmd, errors.New("an argument is missing"))
		case len(args) > most:
			return UsageError(cmd, fmt.Errorf("unexpected argument %q", args[most]))
		}
		return nil
	}
}

// Family makes cmd the parent of subcommands. Left alone, cobra would respond to a
// misspelt one with the help text and success. Its plural, as in "images", lists its things.
func Family(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(members...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return unknownCommand(cmd, args)
		}
		if ls := subcommand(cmd, "ls"); cmd.CalledAs() != cmd.Name() && ls != nil && ls.ValidateArgs(nil) == nil {
			ls.SetContext(cmd.Context())
			return ls.RunE(ls, nil)
		}
		return cmd.Help()
	}
	return cmd
}

// A parsed is a flag whose text a function turns into its value.
type parsed[T any] struct {
	value *T
	parse func(string) (T, error)
	kind  string
	text  string
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return p.kind }

func (p *parsed[T]) Set(text string) (err error) {
	p.text = text
	*p.value, err = p.parse(text)
	return err
}

// FuncFlag returns a flag that stores what parse makes of its text. kind names the value in the help.
func FuncFlag[T any](value *T, kind string, parse func(string) (T, error)) pflag.Value {
	return &parsed[T]{value: value, kind: kind, parse: parse}
}

// optional is a flag that stays nil unless it is given, so that the daemon
// both chooses the default and judges a zero.
func optional[T any](value **T, kind string, parse func(string) (T, error)) pflag.Value {
	return FuncFlag(value, kind, func(text string) (*T, error) {
		v, err := parse(text)
		return &v, err
	})
}

// SizeFlag reads a size, and stays nil unless it is given.
func SizeFlag(value **int64) pflag.Value { return optional(value, "SIZE", size.Parse) }

func countFlag(value **int) pflag.Value {
	return optional(value, "N", func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil {
			return 0, errors.New("want a whole number")
		}
		return n, nil
	})
}

func secondsFlag(value *float64) pflag.Value { return FuncFlag(value, "TIME", parseSeconds) }

func parseSeconds(text string) (float64, error) {
	d, err := settings.ParseDuration(text)
	return d.Seconds(), err
}

// BytesFlag stays zero unless it is given.
func BytesFlag(value *int64) pflag.Value {
	return FuncFlag(value, "SIZE", size.Parse)
}

// DurationFlag reads a time such as 30s.
func DurationFlag(value *time.Duration) pflag.Value {
	return FuncFlag(value, "TIME", settings.ParseDuration)
}

// envFlag adds a variable each time that it is given.
func envFlag(env *[]string) pflag.Value {
	return FuncFlag(env, "KEY=VALUE", func(text string) ([]string, error) {
		if strings.Contains(text, "=") {
			return append(*env, text), nil
		}
		if value, ok := os.LookupEnv(text); ok {
			return append(*env, text+"="+value), nil
		}
		return nil, errors.New("want KEY=VALUE, or the name of a variable that is set")
	})
}

// labelFlag adds a label each time that it is given.
func labelFlag(labels *map[string]string) pflag.Value {
	all := map[string]string{}
	return FuncFlag(labels, "KEY=VALUE", func(text string) (map[string]string, error) {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return nil, errors.New("want KEY=VALUE")
		}
		if earlier, ok := all[key]; ok && earlier != value {
			return nil, fmt.Errorf("a label has one value, and this one was given %q already", earlier)
		}
		all[key] = value
		return all, nil
	})
}

// NameFlag refuses an empty value, which is what an unset shell variable
// gives, and which the daemon would take for no flag at all.
func NameFlag(value *string, kind string) pflag.Value {
	return FuncFlag(value, kind, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("it must not be empty")
		}
		return text, nil
	})
}
