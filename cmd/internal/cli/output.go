package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ramify-vmm/ramify/cmd/internal/printable"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// Show prints a result: v as JSON, or what text writes, with tabs between columns.
func (a *App) Show(v any, text func(w io.Writer)) error {
	a.Notices.EndBar()
	if a.JSON {
		return a.ShowJSON(v)
	}
	out := bufio.NewWriter(a.Stdout) // a tabwriter writes each cell on its own
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	w := printable.Writer(columns)
	text(w)
	return errors.Join(w.Close(), columns.Flush(), out.Flush())
}

// ShowJSON prints v as one line of JSON.
func (a *App) ShowJSON(v any) error {
	var encoded strings.Builder
	e := json.NewEncoder(&encoded)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		return err
	}
	_, err := io.WriteString(a.Stdout, printable.JSON(encoded.String()))
	return err
}

// showStream prints what fill writes as it is, or as JSON: one object that has
// the text under key, or with follow one for each piece.
func (a *App) showStream(key string, follow bool, fill func(io.Writer) error) error {
	if !a.JSON {
		return fill(a.Stdout)
	}
	pieces := jsonPieces{a, key}
	if follow {
		// The decoder holds back a character that is cut in two.
		w := transform.NewWriter(pieces, unicode.UTF8.NewDecoder())
		return errors.Join(fill(w), w.Close())
	}
	var all api.Collector
	if err := fill(&all); err != nil {
		return err
	}
	kept := api.Collected(&all, &api.Collector{}, api.Exit{})
	if kept.Truncated {
		return fmt.Errorf("the %s is over the limit of %d MiB for one object; add -f, or leave out --json", key, api.MaxCollectedOutput>>20)
	}
	return a.ShowJSON(map[string]string{key: kept.Stdout})
}

// jsonPieces prints each write as a JSON object on a line of its own.
type jsonPieces struct {
	app *App
	key string
}

func (j jsonPieces) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return len(p), j.app.ShowJSON(map[string]string{j.key: string(p)})
}

// removeAll goes on after a failure, as rm(1) does.
func (a *App) removeAll(ctx context.Context, names []string, remove func(context.Context, string) error) error {
	removed, failed := []string{}, false
	for _, name := range names {
		err := remove(ctx, name)
		switch {
		case err == nil:
			removed = append(removed, name)
		case ctx.Err() != nil:
			return ctx.Err()
		case !a.isExcused(err):
			failed = true
			a.Notices.Printf("%v", err)
		}
	}
	if err := a.Show(map[string][]string{"removed": removed}, func(io.Writer) {}); err != nil {
		return err
	}
	if failed {
		return ExitCode(CodeFailure)
	}
	return nil
}

// showList prints things as a table, or with -q only the key of each.
func showList[T any](a *App, things []T, key func(T) string, table func(io.Writer)) error {
	if !a.quiet {
		return a.Show(things, table)
	}
	keys := make([]string, len(things))
	for i, thing := range things {
		keys[i] = key(thing)
	}
	return a.Show(keys, func(w io.Writer) {
		for _, key := range keys {
			Row(w, key)
		}
	})
}

func (a *App) addQuietFlag(cmd *cobra.Command, keys string) *cobra.Command {
	cmd.Flags().BoolVarP(&a.quiet, "quiet", "q", false, "print only the "+keys)
	return cmd
}

var oneCell = strings.NewReplacer("\t", " ", "\n", " ")

// Row writes one line of a table.
func Row(w io.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = oneCell.Replace(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(w, strings.Join(texts, "\t"))
}

// Micros formats a number of microseconds.
func Micros(us int64) string {
	switch {
	case us < 1e3:
		return fmt.Sprintf("%d µs", us)
	case us < 1e6:
		return fmt.Sprintf("%.1f ms", float64(us)/1e3)
	default:
		return fmt.Sprintf("%.2f s", float64(us)/1e6)
	}
}

func age(unix int64) string {
	const day = 24 * time.Hour
	switch d := max(0, time.Since(time.Unix(unix, 0))); {
	case unix <= 0:
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

func guestOf(image, workload string) string {
	if workload != "" {
		return "workload " + workload
	}
	return image
}
