package e2b

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/connect"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/interpreter"
)

const python = "python"

func (s *service) interpreterRoutes() []httpapi.Route {
	// The SDKs send no access token for contexts.
	contexts := func(method, path string, handle func(call, interpreter.Interpreter) error) httpapi.Route {
		return s.traffic(method+" "+interpreterPath+"/contexts"+path, call.hasTrafficToken, func(c call) error { return inHTTP(handle(c, c.interpreter())) })
	}
	return []httpapi.Route{
		s.traffic("POST "+interpreterPath+"/execute", call.hasAccessToken, execute, httpapi.Stream),
		contexts("POST", "", createContext),
		contexts("GET", "", listContexts),
		contexts("DELETE", "/{context}", func(c call, in interpreter.Interpreter) error {
			return c.w.OK(none{}, in.Remove(c.r.Context(), c.r.PathValue("context")))
		}),
		contexts("POST", "/{context}/restart", func(c call, in interpreter.Interpreter) error {
			return c.w.OK(none{}, in.Restart(c.r.Context(), c.r.PathValue("context")))
		}),
		s.traffic("ANY "+interpreterPath+"/{rest...}", call.hasTrafficToken, func(call) error {
			return errUnsupported("ramify does not serve this call of the code interpreter")
		}),
	}
}

func (c call) interpreter() interpreter.Interpreter {
	return interpreter.Interpreter{Guests: c.Guests, VM: c.vm.ID, User: defaultUser, Env: c.variables()}
}

func checkLanguage(language string) error {
	if !slices.Contains([]string{"", python, "python3", "py"}, strings.ToLower(strings.TrimSpace(language))) {
		return errs.Invalid("ramify's interpreter runs only Python; run %.32s with commands.run, or on a line that begins with !", language)
	}
	return nil
}

func execute(c call) error {
	req, err := httpapi.DecodeUpTo[struct {
		Code, Language string
		Context        string            `json:"context_id"`
		Env            map[string]string `json:"env_vars"`
	}](c.w, c.r, connect.MaxMessage)
	_, badEnv := pairs(req.Env)
	if err := cmp.Or(err, checkLanguage(req.Language), badEnv); err != nil {
		return err
	}
	return inHTTP(c.w.Stream("application/x-ndjson", func(out io.Writer) error {
		return c.interpreter().Execute(c.r.Context(), cmp.Or(req.Context, interpreter.DefaultID), req.Code, req.Env, out)
	}))
}

type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func createContext(c call, in interpreter.Interpreter) error {
	req, err := httpapi.Decode[codeContext](c.w, c.r)
	if err := cmp.Or(err, checkLanguage(req.Language)); err != nil {
		return err
	}
	made, err := in.Create(c.r.Context(), req.Cwd)
	return c.w.OK(codeContext{made.ID, python, made.Dir}, err)
}

func listContexts(c call, in interpreter.Interpreter) error {
	all, err := in.List(c.r.Context())
	described := make([]codeContext, len(all))
	for i, found := range all {
		described[i] = codeContext{found.ID, python, found.Dir}
	}
	return c.w.OK(described, err)
}
