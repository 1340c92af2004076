from xml.etree import ElementTree

import pytest

from numasched import domain_xml, load_fleet
from numasched.testing import make_fleet, make_host
from tests.cli.samples import FLEET, pinned, saved
from tests.command import run


def test_it_prints_the_domain_of_the_instance():
    host = load_fleet(FLEET).host("nfv-2")
    assert run("domain", "db-1", "--fleet", FLEET) == (0, domain_xml(host.allocations[0], host), "")
    assert 'machine="pc"' in run("domain", "db-1", "--fleet", FLEET, "--machine", "i440fx").out


@pytest.mark.parametrize(("flags", "cpu"), [([], "5"), (["--source"], "4")])
def test_a_moving_instance_has_its_new_domain_unless_the_old_is_asked_for(tmp_path, flags, cpu):
    source = make_host("a", allocations=[pinned("vm", [4]) | {"role": "source"}])
    destination = make_host("b", allocations=[pinned("vm", [5]) | {"role": "destination"}])
    out = run("domain", "vm", "--fleet", saved(tmp_path, make_fleet(source, destination)), *flags).out
    assert ElementTree.fromstring(out).find("cputune/vcpupin").get("cpuset") == cpu


def test_an_unknown_instance_is_bad_input():
    status, out, err = run("domain", "router1", "--fleet", FLEET)
    assert (status, out) == (2, "") and "did you mean router-1?" in err
