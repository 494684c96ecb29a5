"""One context of the code interpreter.

Each line of the input is a JSON object: {"id", "code", "env", "own_env"} to run code, or
{"id"} alone to give that up. Each line of the output is that id, a space and a
JSON object. The id alone ends an execution.
"""
import ast
import base64
import builtins
import codecs
import io
import itertools
import json
import linecache
import os
import queue
import re
import select
import signal
import sys
import textwrap
import threading
import time
import traceback
import types

PIPE_CAPACITY = 1 << 16
FORMATS = ("html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "json", "javascript")
BACKEND = "_inline_figures"
# CO_COROUTINE, which module inspect has, but that is slow to import.
AWAITS = 0x80


class Output:
    """Turns all that this process and its children print into messages."""

    def __init__(self):
        self.replies = os.fdopen(os.dup(1), "wb")
        self.lock = threading.RLock()
        self.execution = None
        self.pipes = {}
        self.streams = []
        for fd, name in ((1, "stdout"), (2, "stderr")):
            # The second end stays open, so that the first never reads as finished.
            ours, theirs = os.pipe()
            os.dup2(theirs, fd)
            os.set_blocking(ours, False)
            self.pipes[ours] = name, codecs.getincrementaldecoder("utf-8")("replace")
            self.streams.append(open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False))
        sys.stdout, sys.stderr = self.streams

    def pump(self):
        while True:
            select.select(list(self.pipes), [], [])
            self.drain()

    def drain(self):
        with self.lock:
            for fd, (name, decoder) in self.pipes.items():
                try:
                    text = decoder.decode(os.read(fd, PIPE_CAPACITY))
                except BlockingIOError:
                    continue
                if text:
                    self.write({"type": name, "text": text, "timestamp": time.time_ns()})

    def write(self, message):
        if self.execution:
            rest = " " + json.dumps(message) if message else ""
            self.replies.write(f"{self.execution}{rest}\n".encode())
            self.replies.flush()

    def send(self, message):
        """Sends a message after what was printed before it. None ends the execution."""
        for stream in self.streams:
            if not stream.closed:
                stream.flush()
        with self.lock:
            self.drain()
            self.write(message)
            if message is None:
                self.execution = None


def as_json(value):
    """Returns None for a value that JSON cannot hold."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        return None


def is_a(value, module, name):
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def representations(value):
    """Returns a value in each format that it has, by the methods that Jupyter calls."""
    found = {"text": value if isinstance(value, str) else repr(value)}
    if isinstance(value, (dict, list)):
        found["json"] = as_json(value)
    if is_a(value, "pandas", "DataFrame"):
        found["data"] = {str(name): json.loads(column.to_json(orient="values", date_format="iso")) for name, column in value.items()}
    if is_a(value, "matplotlib.figure", "Figure"):
        picture = io.BytesIO()
        value.savefig(picture, format="png", bbox_inches="tight")
        found["png"] = picture.getvalue()
    for name in FORMATS:
        if hasattr(type(value), f"_repr_{name}_"):
            shown = getattr(value, f"_repr_{name}_")()
            found[name] = shown[0] if isinstance(shown, tuple) else shown
    encoded = {name: base64.b64encode(shown).decode() if isinstance(shown, bytes) else as_json(shown) for name, shown in found.items()}
    return {name: shown for name, shown in encoded.items() if shown is not None}


def show(value, is_main):
    message = {"type": "result", "is_main_result": is_main, **representations(value)}
    # An interrupt strikes only the main thread, and must not cut a line short.
    sender = threading.Thread(target=output.send, args=(message,))
    sender.start()
    sender.join()


def display(*values, **_):
    for value in values:
        show(value, False)


def show_figures(*_, **__):
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot:
        try:
            display(*map(pyplot.figure, pyplot.get_fignums()))
        finally:
            pyplot.close("all")


class InlineFigures:
    """Gives pyplot a backend whose show() makes results. A variable would reach child processes too."""

    @staticmethod
    def find_spec(name, *_):
        if name == "matplotlib.pyplot":
            from matplotlib import rcParams
            from matplotlib.backends import backend_agg
            backend = sys.modules[BACKEND] = types.ModuleType(BACKEND)
            vars(backend).update(vars(backend_agg), show=show_figures)
            rcParams["backend"] = "module://" + BACKEND


def run_line(kind, line):
    """Carries out a notebook's line that begins with ! or %."""
    import subprocess
    word, _, rest = line.partition(" ")
    if kind == "!":
        subprocess.run(line, shell=True)
    elif word == "pip":
        subprocess.run(["/bin/sh", "-c", f'"$0" -m pip {rest}', sys.executable])
    elif word == "cd":
        os.chdir(os.path.expanduser(rest.strip() or "~"))
    elif word != "matplotlib":
        raise SyntaxError(f"%{word} is not supported; %pip, %cd and %matplotlib are")


def parse(source, name):
    if source.lstrip("\r\n")[:1].isspace():
        source = textwrap.dedent(source)
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    try:
        return ast.parse(source, name)
    except SyntaxError:
        source = re.sub(r"(?m)^([ \t]*)([!%])(.*)", lambda line: f"{line[1]}_run_line({line[2]!r}, {line[3]!r})", source)
    return ast.parse(source, name)


class Kernel:
    def __init__(self):
        self.requests = queue.SimpleQueue()
        self.wanted = set()
        self.running = None
        self.loop = None
        self.own_module, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        self.scope = vars(sys.modules["__main__"])
        vars(builtins).update(display=display, _run_line=run_line)
        sys.meta_path.insert(0, InlineFigures)
        signal.signal(signal.SIGINT, self.interrupt)

    def receive(self, lines):
        for line in lines:
            try:
                request = json.loads(line)
            except ValueError:  # it was cut short, as by a branch
                continue
            if "code" in request:
                self.wanted.add(request["id"])
                self.requests.put(request)
            else:
                self.wanted.discard(request["id"])
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def interrupt(self, *_):
        if self.running and self.running not in self.wanted:
            self.running = None
            raise KeyboardInterrupt

    def evaluate(self, tree, name, mode):
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        value = eval(code, self.scope)
        if not code.co_flags & AWAITS:
            return value
        import asyncio
        self.loop = self.loop or asyncio.new_event_loop()
        return self.loop.run_until_complete(value)

    def run_cell(self, source, name):
        module = parse(source, name)
        last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
        self.evaluate(module, name, "exec")
        value = last and self.evaluate(ast.Expression(last.value), name, "eval")
        if value is not None and not source.rstrip().endswith(";"):
            show(value, True)
        show_figures()

    def execute(self, request, count):
        output.send({"type": "number_of_executions", "execution_count": count})
        own = request["own_env"]
        os.environ.update(pair.split("=", 1) for pair in request["env"])
        before = {key: os.environ.get(key) for key in own}
        try:
            try:
                self.running = request["id"]
                self.interrupt()
                os.environ.update(own)
                self.run_cell(request["code"], f"<cell {count}>")
            finally:
                self.running = None
        except BaseException as error:
            output.send(describe(error))
        for key, value in before.items():
            if value is not None:
                os.environ[key] = value
            elif key in os.environ:
                del os.environ[key]

    def serve(self):
        for count in itertools.count(1):
            request = self.requests.get()
            output.drain()
            output.execution = request["id"]
            self.execute(request, count)
            self.wanted.discard(request["id"])
            output.send(None)


def describe(error):
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell"):
        frames = frames.tb_next
    try:
        value = str(error)
    except Exception:
        value = ""
    return {"type": "error", "name": type(error).__name__, "value": value, "traceback": "".join(traceback.format_exception(type(error), error, frames))}


# The code and its children must not reach the protocol through stdin and stdout.
request_lines = os.fdopen(os.dup(0), "rb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
output, kernel = Output(), Kernel()
threading.Thread(target=output.pump, daemon=True).start()
threading.Thread(target=kernel.receive, args=(request_lines,), daemon=True).start()
kernel.serve()
