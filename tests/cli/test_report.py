"""The page as a file, and in a real browser."""

import importlib.util
import shutil
from html.parser import HTMLParser

import attrs
import pytest

from numasched import Scheduler, load_fleet
from numasched.formats import fleet_html
from numasched.model import Fleet
from numasched.testing import CONFIG, make_fleet, make_gpus, make_host, make_mig_gpus, make_request
from tests.cli.samples import FLEET, UNRULY, UNRULY_AS_SHOWN, pinned
from tests.command import run
from tests.shared import require

pytestmark = pytest.mark.filterwarnings("ignore::numasched.errors.NumaschedWarning")


def unruly_fleet():
    device = {"address": UNRULY, "tags": {"physical_network": UNRULY}, "functions": {UNRULY: 1}}
    guests = [pinned(UNRULY, [4]) | {"flavor": UNRULY}, pinned("rival", [4])]
    aggregate = {"name": UNRULY, "hosts": [UNRULY], "metadata": {"availability_zone": UNRULY}}
    host = make_host(UNRULY, devices=[device], allocations=guests, traits=[UNRULY])
    return make_fleet(host, make_host("plain"), aggregates=[aggregate])


def test_the_command_writes_the_librarys_page(tmp_path):
    assert run("report", "--fleet", FLEET, "--title", "Lab", "-o", tmp_path / "lab.html") == (0, "", "")
    assert (tmp_path / "lab.html").read_text("utf-8") == fleet_html(load_fleet(FLEET), title="Lab")


def test_names_add_no_elements_and_the_page_refers_to_nothing():
    tags, links = [], []

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

    page = fleet_html(unruly_fleet(), title=UNRULY)
    Parser().feed(page)
    assert "<img" not in page and "\x1b" not in page
    assert tags.count("script") == 2  # the data and the code
    assert links == ["data:,"]


def test_an_empty_fleet_has_a_page():
    assert "0 hosts, 0 guests, 0 violations." in fleet_html(Fleet())


def test_an_instance_on_two_hosts_is_a_fault():
    fleet = make_fleet(make_host(name, allocations=[pinned("vm", [4])]) for name in "ab")
    assert "instance vm is on a and on b" in fleet_html(fleet)


@pytest.fixture(scope="module")
def browser():
    program = require(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    require(importlib.util.find_spec("playwright"), "Playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a fleet's page. The test fails if the page asks for anything else, or logs an error."""
    file, trouble = tmp_path / "fleet.html", []

    def visit(fleet, fragment="", conf=None):
        file.write_text(fleet_html(fleet, conf), "utf-8")
        page.goto(file.as_uri() + fragment)
        return page

    with browser.new_page(offline=True) as page:
        page.set_default_timeout(60_000)
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or trouble.append(request))
        yield visit
    assert not trouble


def listed(page):
    rows = "[...document.querySelectorAll('.hosts > tbody:not([hidden]) th[scope=row]')]"
    return page.evaluate(f"{rows}.map((name) => name.textContent)")


def test_the_totals_add_up_the_hosts(visit):
    cards = visit(load_fleet(FLEET)).locator(".totals div").all_inner_texts()
    assert cards[0].split() == ["PCPU", "8%", "6", "of", "76"]
    assert cards[3].split()[-3:] == ["12", "of", "352"]  # GB of huge pages


def test_hosts_sort_by_the_share_in_use_and_those_without_come_last(visit):
    page = visit(load_fleet(FLEET))
    page.click("thead >> text=PCPU")
    assert listed(page) == ["nfv-1", "nfv-2", "gpu-1", "web-1"]
    page.click("thead >> text=PCPU")
    assert listed(page) == ["gpu-1", "nfv-2", "nfv-1", "web-1"]


def test_a_search_finds_hosts_by_all_its_words(visit):
    page = visit(load_fleet(FLEET))
    for words, hosts in [("DB-1", ["nfv-2"]), ("az2 10de", ["gpu-1"]), ("physnet1", ["nfv-1", "nfv-2"])]:
        page.fill("input", words)
        assert listed(page) == hosts
    assert page.inner_text("output") == "2 of 4 shown"


def test_a_picture_opens_by_a_link_and_closes_by_a_click(visit):
    page = visit(load_fleet(FLEET), "#host=nfv-1")
    page.wait_for_selector(".picture")
    assert page.locator(".cores .pinned").all_inner_texts() == ["9A", "25A", "10A", "26A"]
    assert page.get_attribute(".cores >> text=25A", "title") == "router-1: vCPU 1"
    page.click("button:text-is('nfv-1')")
    assert page.locator(".picture").count() == 0


def test_a_fault_leads_to_its_host_and_names_stay_text(visit):
    page = visit(unruly_fleet())
    page.fill("input", "plain")
    page.click(".violations button")
    assert page.inner_text(".picture h3") == f"{UNRULY_AS_SHOWN} enabled"
    assert page.locator(".cores .given-twice").all_inner_texts() == ["4!"]
    assert page.locator("img").count() == 0


def test_a_thousand_hosts_are_listed_in_natural_order_and_drawn_on_demand(visit):
    small = make_host(sockets=1, cores=2)
    page = visit(Fleet(tuple(attrs.evolve(small, name=f"host{number}") for number in range(1000))))
    assert listed(page) == [f"host{number}" for number in range(1000)]
    assert page.locator(".picture").count() == 0
    page.fill("input", "host999")
    page.click("[data-host=host999] button")
    page.wait_for_selector(".picture")
    assert page.locator(".cores span").count() == 4


def test_a_word_in_quotes_matches_whole(visit):
    racks = [{"name": f"rack-{number}", "hosts": [f"h{number}"]} for number in (1, 10)]
    page = visit(make_fleet(make_host("h1"), make_host("h10"), aggregates=racks))
    both = ["h1", "h10"]
    for words, hosts in [
        ("rack-1", both),
        ('"rack-1', both),
        ('""', both),
        ('"Rack-1" h', ["h1"]),
        ('"ack-1"', []),
    ]:
        page.fill("input", words)
        assert listed(page) == hosts


def test_a_host_in_no_zone_shows_the_default_zone(visit):
    page = visit(make_fleet(make_host()), conf={"DEFAULT": {"default_availability_zone": "home"}})
    assert page.inner_text("[data-title=Zone]") == "home"


def test_a_long_host_name_is_shown_whole_on_one_line(visit):
    page = visit(make_fleet(make_host("a"), make_host("compute-node-0017.rack-12.dc-west.example.org")))
    sizes = page.locator("th[scope=row] button").evaluate_all(
        "(names) => names.map((name) => [name.clientHeight, name.scrollWidth - name.clientWidth])"
    )
    assert sizes == [[sizes[0][0], 0]] * 2


def opened(page):
    return page.locator("[aria-expanded=true]").all_inner_texts()


def focused(page):
    return page.evaluate("document.activeElement.textContent")


def test_the_address_follows_the_open_host_and_back_and_escape_close_it(visit):
    page = visit(load_fleet(FLEET), "#host=nfv-1")
    page.click("button:text-is('nfv-2')")
    assert page.url.endswith("#host=nfv-2") and opened(page) == ["nfv-2"]
    page.reload()
    assert page.inner_text(".picture h3").startswith("nfv-2")
    page.keyboard.press("Escape")
    assert (opened(page), focused(page), page.locator(".picture").count()) == ([], "nfv-2", 0)
    page.click("button:text-is('web-1')")
    page.go_back()
    page.wait_for_selector("[aria-expanded=true]", state="detached")
    assert "host=" not in page.url


def test_a_link_to_a_missing_host_says_so(visit):
    assert (
        visit(load_fleet(FLEET), "#host=<b>").inner_text("[role=alert]")
        == "This fleet has no host named <b>."
    )


def test_amounts_sort_by_share_use_or_what_is_free_and_the_focus_stays(visit):
    def host(name, used, total):
        held = {"instance": name, "resources": {"VCPU": used}}
        return make_host(name, vcpus=total, cpu_allocation_ratio=1.0, allocations=[held])

    page = visit(make_fleet(host("share", 45, 50), host("used", 60, 100), host("free", 2, 4)))
    page.focus("thead >> text=VCPU")
    page.keyboard.press("Enter")
    assert (listed(page)[0], focused(page)) == ("share", "VCPU")
    for label, first in [("most in use", "used"), ("fewest free", "free")]:
        page.select_option("select", label=label)
        assert listed(page)[0] == first


def test_back_restores_the_search_with_its_list(visit):
    page = visit(unruly_fleet())
    page.fill("input", "plain")
    page.click(".violations button")
    assert focused(page) == UNRULY_AS_SHOWN
    page.fill("input", "nothing")
    page.go_back()
    page.wait_for_selector("button:text-is('plain')")
    assert (page.input_value("input"), listed(page)) == ("plain", ["plain"])


def busy_fleet():
    """A rack with a host that has a long name, a guest with a longer one, and something of each kind."""
    vgpus = [{"name": "gpu0", "resources": {"VGPU": 8}}]
    name = "compute-node-0017.rack-12.dc-west.example.org0"
    first = make_host(name, devices=[make_gpus(), make_mig_gpus()], providers=vgpus, labels={"rack": "r1"})
    second = make_host("b", hugepages={2048: 1024}, disk_gb=2000, labels={"rack": "r10"})
    scheduler = Scheduler(make_fleet(first, second), CONFIG)
    specs = {"pci_passthrough:alias": "gpu:1", "hw:emulator_threads_policy": "isolate"}
    scheduler.schedule(make_request(4, 16384, specs, pinned=True, instance='o"hara', project_id="shop"))
    specs = {"accel:slices": "3g.40gb", "resources:VGPU": "2"}
    scheduler.schedule(make_request(2, 16384, specs, instance="x" * 200))
    scheduler.reserve("acme", make_request(project_id="acme-corp", force_hosts=["b"]), count=2)
    return scheduler.fleet, name


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_is_no_wider_than_the_screen_and_numbers_stay_whole(visit, width):
    fleet, name = busy_fleet()
    page = visit(fleet, f"#host={name}")
    page.set_viewport_size({"width": width, "height": 800})
    page.click("summary")
    page.wait_for_selector(".picture")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    count_lines = """(cell) => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    }"""
    assert page.locator(".guests td:text-is('16384')").last.evaluate(count_lines) == 1


@pytest.mark.parametrize("words", ['o"hara', "0000:10:00.0", "shop r1"])
def test_a_guest_that_was_searched_for_is_marked_on_its_host(visit, words):
    fleet, name = busy_fleet()
    page = visit(fleet)
    page.fill("input", words)
    assert listed(page) == [name]
    page.click("th[scope=row] button:visible")
    row = page.inner_text("tr.found").split("\t")
    assert (row[1], *map(str.strip, row[-3:])) == ('o"hara', "4", "0000:10:00.0", "shop")
    assert page.locator(".cores .found").count() == 5


def test_a_guest_on_two_hosts_is_marked_on_both(visit):
    page = visit(make_fleet(make_host(name, allocations=[pinned("vm", [4])]) for name in "ab"), "#host=a")
    assert page.locator("td.violation").count() == 2
    page.click(".elsewhere button")
    assert (opened(page), focused(page)) == (["b"], "b")
    assert page.inner_text(".elsewhere") == "also on a"


def test_it_shows_racks_slices_providers_and_reservations(visit):
    fleet, name = busy_fleet()
    page = visit(fleet, f"#host={name}")
    assert "slots 4-7 of 8: 3g.40gb" in page.inner_text(".picture")
    cards = [" ".join(card.split()) for card in page.locator(".totals div").all_inner_texts()]
    assert cards[-2:] == ["Slice slots 50% 4 of 8", "VGPU of providers 25% 2 of 8"]
    assert "acme acme-corp 0 of 2 never" in " ".join(page.locator(".listing").first.inner_text().split())
    page.wait_for_selector("input:enabled")
    page.click(".listing >> text=acme")
    assert listed(page) == ["b"]
    page.click("summary")
    page.click("details button:text-is('r1')")
    assert listed(page) == [name]


def test_a_host_adds_little_to_the_size_of_the_page():
    scheduler = Scheduler(make_fleet([make_host(f"host{n}", cores=24) for n in range(64)]))
    scheduler.schedule(make_request(4, pinned=True, num_instances=64 * 8))
    assert len(fleet_html(scheduler.fleet)) - len(fleet_html(Fleet())) < 64 * 1440


def test_a_shared_provider_finds_its_hosts_and_is_shown_on_them(visit):
    pool = {"name": "ceph", "resources": {"DISK_GB": 100}, "hosts": ["b"]}
    page = visit(make_fleet(make_host("a"), make_host("b"), shared_providers=[pool]), "#host=")
    assert page.inner_text("[role=alert]") == ""
    page.fill("input", "ceph")
    assert listed(page) == ["b"]
    page.click("button:text-is('b')")
    assert "shared providers: ceph" in page.inner_text(".picture")


@pytest.mark.parametrize("fragment", ["", "#sort=PCPU"], ids=["by name", "in reverse"])
def test_the_list_begins_with_what_the_chosen_order_says(visit, fragment):
    page = visit(make_fleet(make_host("a"), make_host("b", allocations=[pinned("vm", [4])])), fragment)
    page.select_option("select", label="most in use")
    assert listed(page) == ["b", "a"]
