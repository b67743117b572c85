"""How all commands treat terminals, pipes, slips of the finger and odd text."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import termios
import unicodedata

import pytest
import torch

COMMANDS = ["inspect", "convert", "diff", "verify", "recover", "gc", "pin", "unpin", "completion"]


def on_terminal(*arguments, columns=80, **settings):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (30, columns))
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm"} | settings
    output = b""
    with subprocess.Popen(["ckpt", *map(str, arguments)], stdout=terminal, env=environment):
        os.close(terminal)
        with contextlib.suppress(OSError):
            while piece := os.read(screen, 4096):
                output += piece
    os.close(screen)
    return output.decode()


@pytest.mark.parametrize("columns", [40, 80])
def test_output_fits_the_terminal(save, training, columns):
    first = save(training)
    training["net"]["重み" * 40] = torch.ones(2)
    training["net"]["embed.bias"] += 1
    second = save(training)
    commands = [["inspect", second], ["inspect", second, "--stats"], ["diff", first, second]]
    for command in [*commands, ["convert", "--help"]]:
        lines = on_terminal(*command, columns=columns, NO_COLOR="1").splitlines()
        widths = [sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines]
        assert columns - 10 < max(widths) <= columns
        assert command not in commands or columns < 80 or len(lines) <= 30


def test_a_pipe_gets_every_column_whatever_the_width(ckpt, save, training, monkeypatch):
    path = save(training)
    whole = ckpt("inspect", path, "--stats").stdout
    monkeypatch.setenv("COLUMNS", "40")
    assert ckpt("inspect", path, "--stats").stdout == whole
    assert (
        max(map(len, on_terminal("inspect", path, COLUMNS="40", NO_COLOR="1").splitlines())) <= 40
    )


def test_colour_only_on_a_terminal_that_wants_it(ckpt, save, training):
    path = save(training)
    assert "\x1b[" in on_terminal("inspect", path)
    assert "\x1b" not in on_terminal("inspect", path, NO_COLOR="1")
    assert "\x1b" not in ckpt("inspect", path).stdout


def test_a_closed_pipe_ends_quietly(save, training):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["ckpt", "inspect", save(training)]
    result = subprocess.run(
        command, stdout=writer, stderr=subprocess.PIPE, restore_signals=False, check=False
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


def test_every_help_has_examples(ckpt):
    overview = ckpt("--help").stdout
    assert "ckpt inspect" in overview.split("Examples:")[1]
    for command in COMMANDS:
        assert f"  {command} " in overview
        assert f"ckpt {command}" in ckpt(command, "--help").stdout.split("Examples:")[1]


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        (["inpsect", "epoch-3.pt"], "inspect"),
        (["epoch-3.pt"], "ckpt inspect epoch-3.pt"),
        (["inspect", "epoch-3.pt", "--stat"], "--stats"),
        (["inspect", "epoch3.pt"], "epoch-3.pt"),
        (["diff", "epoch-3.pt", "epoch-3"], "epoch-3.pt"),
        (["inspect", "epoch-3.pt", "--select", "modle"], '"model"'),
    ],
)
def test_suggestions(ckpt, save, tmp_path, arguments, meant):
    save({"model": {"w": torch.ones(1)}}, "epoch-3.pt")
    assert f"did you mean {meant}?" in ckpt(*arguments, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [("ins", "inspect"), ("diff --at", "--atol"), ("convert a --to saf", "safetensors")],
)
def test_bash_completion(line, expected):
    script = f"""source <(ckpt completion bash); COMP_WORDS=(ckpt {line})
        COMP_CWORD={len(line.split())}; _ckpt; echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [expected]


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_completion():
    script = r"""zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'autoload compinit; compinit -uD; source <(ckpt completion zsh)'
        zpty -w shell 'ckpt() { echo "ran $*." }'
        zpty -w shell $'ckpt conv\t--to saf\t'
        zpty -r shell output '*ran conv*.*'; echo $output"""
    output = subprocess.check_output(["zsh", "-c", script], text=True, timeout=30)
    assert "ran convert --to safetensors." in output


def test_text_from_a_file_stays_text(ckpt, save):
    odd = "\x1b]0;title\x07\n\u202e\udcff"
    first = save({odd: torch.tensor([torch.nan]), "note": odd, "loss": torch.nan})
    second = save({odd + "2": torch.ones(1), "note": odd * 2, "loss": torch.inf})
    for command, status in [(["inspect"], 0), (["inspect", "--stats"], 0), (["diff", second], 1)]:
        text = ckpt(*command, first, status=status).stdout
        assert r"\x1b]0;title\x07\x0a\u202e" in text
        assert not re.search("[\x1b\x07\u202e]", text)
        output = ckpt(*command, first, "--json", status=status).stdout
        assert json.loads(output, parse_constant=pytest.fail)["tensors"]
