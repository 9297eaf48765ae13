"""Finds the command, and turns a user's mistake into a message. Only the chosen command's module is imported."""

import importlib
import io
import sys
from collections.abc import Callable, Sequence

from compogen.support.errors import CompogenError, unknown_name
from compogen.support.version import VERSION

# Command: (module, function, summary).
COMMANDS = {
    "segment": ("segment_command", "segment", "find the objects in any photographs, with no training"),
    "train-segmenter": ("segment_command", "train_segmenter", "train a segmenter from folders of photographs"),
    "demo": ("run_commands", "demo", "make built-in data, then learn from it"),
    "data make": ("data_commands", "make", "generate a built-in world"),
    "data compose": ("data_commands", "compose", "make scenes from your cut-outs and backgrounds"),
    "data import": ("data_commands", "import_", "import your own files"),
    "data split": ("data_commands", "split", "hold out combinations, or export the split"),
    "data show": ("data_commands", "show", "counts, classes, coverage and a preview"),
    "data replay": ("audit_commands", "replay", "write objects on other backgrounds, for your own training"),
    "learn": ("run_commands", "learn", "the whole job: train, repair, score and report"),
    "train": ("run_commands", "train", "train one preset"),
    "replay": ("run_commands", "replay", "retrain a run's encoder on recombined scenes"),
    "eval": ("run_commands", "evaluate", "score a run and write its report"),
    "predict": ("run_commands", "predict", "name the objects in new images, or forecast a video"),
    "audit": ("audit_commands", "audit", "find the shortcuts in a classifier, an encoder or the data"),
    "repair": ("audit_commands", "repair", "train your classifier against the shortcuts that it leans on"),
    "study": ("run_commands", "study", "run a grid of models, data and seeds, and plot it"),
    "export": ("run_commands", "export", "save a run's slots and masks as arrays"),
    "align": ("run_commands", "align", "measure how far the codes of two runs agree"),
    "report": ("run_commands", "report", "write the report of each run again, and audits side by side"),
    "verify": ("data_commands", "verify", "check every stored byte of a dataset or a run"),
    "cache": ("data_commands", "cache", "show the size of the cache of features, or clear it"),
}
# The others take --code, since they build a world or open a run.
WITHOUT_CODE = "train-segmenter", "data compose", "data import", "data split", "data show", "verify", "cache"


def function_of(name: str) -> Callable[..., None]:
    module, function, _ = COMMANDS[name]
    return getattr(importlib.import_module(f"compogen.cli.{module}"), function)


def _overview(names: Sequence[str]) -> str:
    lines = [f"  {name:<17}{COMMANDS[name][2]}" for name in names]
    return "\n".join(["usage: compogen COMMAND [options]", "", *lines, "", "`compogen COMMAND --help` lists options."])


def _dispatch(arguments: list[str]) -> None:
    group = [name for name in COMMANDS if arguments and name.startswith(f"{arguments[0]} ")]
    length = 2 if group else 1
    words, rest = arguments[:length], arguments[length:]
    if len(words) < length or words[-1] in ("-h", "--help"):
        print(_overview(group or list(COMMANDS)))
        return
    if words == ["--version"]:
        print(VERSION)
        return
    name = " ".join(words)
    if name not in COMMANDS:
        raise unknown_name("command", name, group or COMMANDS)

    from compogen.support.memory import keep_freed_memory, needing_memory

    keep_freed_memory()
    from compogen.cli.parsing import call

    with needing_memory():
        call(function_of(name), f"compogen {name}", rest, takes_code=name not in WITHOUT_CODE)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show is no failure
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (CompogenError, OSError) as error:
        print(f"compogen: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("compogen: interrupted. Run the same command to continue.", file=sys.stderr)
        raise SystemExit(130) from None
