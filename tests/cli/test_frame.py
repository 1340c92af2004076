"""What every command does alike. A real process is used where streams and signals matter."""

import os
import signal
import subprocess
import sys

import pytest
import yaml

from numasched.cli._main import COMMANDS, parser_for
from numasched.testing import make_fleet, make_host, make_request
from tests.cli.samples import FLEET, HOST_FILES, REQUEST, saved
from tests.command import run
from tests.shared import require

COMMAND = [sys.executable, "-m", "numasched"]
SCHEDULE = ["schedule", "--fleet", FLEET, "--request", REQUEST]
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def process(*arguments, env=(), **streams):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([*COMMAND, *arguments], env=inherited | dict(env), timeout=120, **streams)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_help_for_each_option(name):
    status, out, _ = run(name, "--help")
    assert status == 0 and out.startswith(f"usage: numasched {name}")
    assert [
        action.option_strings
        for action in parser_for(name)._actions
        if action.option_strings and not action.help
    ] == []


def test_no_arguments_list_the_commands():
    status, _, err = run()
    assert status == 2 and all(f"\n  {name} " in err for name in COMMANDS)
    assert run("--version").out.startswith("numasched 1.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shedule"], "did you mean schedule?"),
        (["--fleet", FLEET, "show"], "the command must come before --fleet"),
        (["schedule", "--fleet", FLEET], "--request: is required"),
        ([*SCHEDULE, "--request", FLEET], "--request is given twice"),
        (["upgrade", "status", "--fleet", FLEET, "--fleet", REQUEST], "--fleet is given twice"),
        (["schedule", "--fleet", "-", "--request", "-"], "standard input is given twice"),
        (["import", "-", "--config-file", "-"], "standard input is given twice"),
        (["load", "--fleet", FLEET, "--store", "sqlite:///"], "would be lost when this command ends"),
        (["load", "--fleet", FLEET, "--store", "memory://"], "would be lost when this command ends"),
        (["schedule", "--request", REQUEST], "--fleet --store is required"),
        (["schedule", "--fleet", REQUEST, "--request", REQUEST], "request.yaml: instance: unknown key"),
        (["show", "--fleet", FLEET, "--", "-x"], "host = '-x': no host has this name"),
        (["report", "--fleet", FLEET, "-o", FLEET / "page.html"], "page.html: cannot be written"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@db/fleet", "postgresql://db/fleet?password=hunter2"]
)
@pytest.mark.parametrize("flag", ["--fleet", "--stor", "--format", "--config-file"])
def test_a_password_in_the_wrong_place_is_not_repeated(flag, url):
    flags = {"--fleet": FLEET, "--request": REQUEST, flag: url}
    status, _, err = run("schedule", *[word for pair in flags.items() for word in pair])
    assert status == 2 and "***" in err and "hunter2" not in err


def test_a_dash_is_standard_input():
    done = process("schedule", "--fleet", "-", "--request", REQUEST, input=FLEET.read_bytes())
    assert done.returncode == 0 and done.stdout.startswith(b"router-2 goes to nfv-1")


@pytest.mark.parametrize(
    "arguments", [SCHEDULE, ["import", *HOST_FILES], ["--help"]], ids=lambda each: each[0]
)
def test_a_closed_pipe_ends_it_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = process(*arguments, stdout=pipe)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_disk_is_one_line():
    require(os.path.exists("/dev/full"), "/dev/full")
    with open("/dev/full", "wb") as full:
        done = process(*SCHEDULE, stdout=full)
        assert (done.returncode, done.stderr) == (
            2,
            b"numasched: the output cannot be written: No space left on device\n",
        )
        assert process("show", "absent", "--fleet", FLEET, stderr=full).returncode == 2


def test_streams_that_are_closed_from_the_start_keep_the_status():
    assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *COMMAND, *SCHEDULE]).returncode == 0


def test_ctrl_c_is_one_line(tmp_path):
    os.mkfifo(tmp_path / "fleet")
    arguments = [*COMMAND, "show", "--fleet", tmp_path / "fleet"]
    # A job in the background inherits an ignored SIGINT.
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as command:
        # Opening waits for the command to do so. Closing ends a read that began just after the signal.
        with open(tmp_path / "fleet", "w"):
            command.send_signal(signal.SIGINT)
        assert (command.wait(60), command.stderr.read()) == (130, b"numasched: interrupted\n")


def test_an_ascii_locale_spells_names_out_but_keeps_documents_in_utf_8(tmp_path):
    fleet = saved(tmp_path, make_fleet(make_host("café")), "fleet.json")
    request = saved(tmp_path, make_request())
    for arguments in (["show"], ["schedule", "--request", request]):
        done = process(*arguments, "--fleet", fleet, env=ASCII_LOCALE)
        assert done.returncode == 0 and "caf\\xe9" in done.stdout.decode("ascii")
    (tmp_path / "nova.conf").write_text("[DEFAULT]\nhost = café", "utf-8")
    done = process("import", HOST_FILES[0], tmp_path / "nova.conf", env=ASCII_LOCALE)
    assert yaml.safe_load(done.stdout.decode())["hosts"][0]["name"] == "café"
