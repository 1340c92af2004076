"""An error names the flag that gave the value."""

import pytest

from tests.cli.samples import FLEET, HOST_FILES, REQUEST
from tests.command import run

IMPORT = ["import", HOST_FILES[0]]
MAKE_ROOM = ["make-room", "--fleet", FLEET, "--request", REQUEST]


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        ([*IMPORT, "--memory-mb", "0"], "--memory-mb = 0: must be"),
        ([*IMPORT, "--cpu-shared-set=x"], "--cpu-shared-set = 'x'"),
        ([*IMPORT, "--cpu-shared-set", "0-99"], f"{HOST_FILES[0]}: --cpu-shared-set = '0-99': no cell has"),
        ([*IMPORT, "--device-spec", "{}", "--device-spec", "x"], "--device-spec = 'x'"),
        (["import", "--nova-database", "foo://x"], "--nova-database: foo://"),
        ([*MAKE_ROOM, "--max-moves", "-1"], "--max-moves = -1"),
        ([*MAKE_ROOM, "--immovable", "nobody"], "--immovable = 'nobody'"),
        (["audit", "--fleet", FLEET, "--release"], "--release: needs a store"),
        (["schedule", "--fleet", FLEET, "--request", REQUEST, "--request-id", ""], "--request-id = ''"),
    ],
)
def test_a_bad_value_names_its_flag(arguments, start):
    status, _, err = run(*arguments)
    assert status == 2
    assert err.startswith(f"numasched: {start}")


def test_a_documents_key_of_the_same_name_is_left_alone(tmp_path):
    request = tmp_path / "request.yaml"
    request.write_text("request_id: ''\nflavor: {vcpus: 1, memory_mb: 64}")
    err = run("schedule", "--fleet", FLEET, "--request", str(request), "--request-id", "fine").err
    assert "request.yaml: request_id = ''" in err
