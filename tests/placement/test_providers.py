"""Nested and shared providers beside a real Placement that is given the same trees."""

import random
import uuid
from collections import Counter
from urllib.parse import urlencode

import pytest

import numasched
from numasched import NoValidHost, Scheduler
from numasched.openstack import MirroredStore, Placement, candidate_queries, provider_trees
from numasched.testing import make_fleet, make_host, make_request
from tests.placement.support import CONF, kinds

EGRESS, RATE = "NET_BW_EGR_KILOBIT_PER_SEC", "NET_PACKET_RATE_KILOPACKET_PER_SEC"
TRAITS = ("CUSTOM_A", "CUSTOM_B")
CLASSES = ("VGPU", "DISK_GB", EGRESS, RATE)


def some(dice, options, share):
    return [option for option in options if dice.random() < share]


def inventory(dice):
    terms = {"reserved": 1, "allocation_ratio": 1.5, "min_unit": 2, "max_unit": 2, "step_size": 2}
    return {"total": dice.randint(2, 7), **{key: terms[key] for key in some(dice, terms, 0.12)}}


def provider(dice, name, share=0.45):
    resources = {kind: inventory(dice) for kind in some(dice, CLASSES, share)}
    return {"name": name, "resources": resources, "traits": some(dice, TRAITS, 0.5)}


def fleet_document(dice):
    hosts = []
    for name in "abcd":
        providers = []
        for number in range(dice.choice([0, 2, 3, 4])):
            parent = dice.choice([None, *[earlier["name"] for earlier in providers]])
            providers.append({**provider(dice, f"{name}-{number}"), "parent": parent})
        own = {kind: dice.randint(1, 4) for kind in some(dice, ("VGPU", EGRESS), 0.3)}
        sizes = {"vcpus": 64, "memory_mb": 65536, "disk_gb": dice.choice([0, 0, 4])}
        hosts.append(
            {
                "name": name,
                **sizes,
                "resources": own,
                "traits": some(dice, TRAITS, 0.25),
                "providers": providers,
            }
        )
    pools = [
        {**provider(dice, f"pool-{n}", 0.4), "hosts": some(dice, "abcd", 0.6)}
        for n in range(dice.randint(0, 2))
    ]
    return {"hosts": hosts, "shared_providers": pools}


def copy_into(service, document):
    """Give Placement the same trees, without numasched. Returns each provider's UUID."""
    uuids = {}
    for trait in TRAITS:
        service.call("PUT", f"/traits/{trait}")

    def add(name, parent, inventories, traits, aggregates=()):
        body = {"name": name, "parent_provider_uuid": parent and uuids[parent]}
        uuids[name] = service.call("POST", "/resource_providers", body)["uuid"]
        generation = 0
        for part, value in {
            "inventories": inventories,
            "traits": traits,
            "aggregates": list(aggregates),
        }.items():
            if value:
                body = {"resource_provider_generation": generation, part: value}
                generation = service.call("PUT", f"/resource_providers/{uuids[name]}/{part}", body)[
                    "resource_provider_generation"
                ]

    aggregates = {pool["name"]: str(uuid.uuid4()) for pool in document["shared_providers"]}
    for pool in document["shared_providers"]:
        add(
            pool["name"],
            None,
            pool["resources"],
            [*pool["traits"], "MISC_SHARES_VIA_AGGREGATE"],
            [aggregates[pool["name"]]],
        )
    for host in document["hosts"]:
        totals = {"VCPU": 64, "MEMORY_MB": 65536, "DISK_GB": host["disk_gb"], **host["resources"]}
        pools = [
            aggregates[pool["name"]] for pool in document["shared_providers"] if host["name"] in pool["hosts"]
        ]
        add(
            host["name"],
            None,
            {kind: {"total": total} for kind, total in totals.items() if total},
            host["traits"],
            pools,
        )
        for nested in host["providers"]:
            add(nested["name"], nested["parent"] or host["name"], nested["resources"], nested["traits"])
    return uuids


def request_and_query(dice):
    """A request, and the query that Nova would make of it."""
    specs, ports, query = {}, [], {"resources": "VCPU:1,MEMORY_MB:64"}

    def amounts(most):
        return {kind: dice.choice([1, 1, 2, 3]) for kind in dice.sample(CLASSES, dice.randint(1, most))}

    def ask(suffix, resources, required, forbidden=()):
        words = [
            *filter(None, [query.get(f"resources{suffix}")]),
            *[f"{kind}:{n}" for kind, n in resources.items()],
        ]
        query[f"resources{suffix}"] = ",".join(words)
        query[f"required{suffix}"] = ",".join([*required, *[f"!{trait}" for trait in forbidden]])

    for suffix in some(dice, ("", "1", "_two"), 0.45):
        resources, required = amounts(dice.choice([1, 1, 2])), some(dice, TRAITS, 0.2)
        forbidden = [trait for trait in some(dice, TRAITS, 0.15) if trait not in required]
        specs |= {f"resources{suffix}:{kind}": amount for kind, amount in resources.items()}
        specs |= {
            f"trait{suffix}:{trait}": "required" if trait in required else "forbidden"
            for trait in required + forbidden
        }
        ask(suffix, resources, required, forbidden)
    if dice.random() < 0.4:
        groups = [
            {"id": f"_port{n}", "resources": amounts(1), "required": some(dice, TRAITS, 0.15)}
            for n in range(2)
        ]
        together = [group["id"] for group in groups] if dice.random() < 0.7 else []
        if together and dice.random() < 0.2:
            groups[0]["resources"], groups[0]["required"] = {}, [TRAITS[0]]
        ports.append({"id": "port", "resource_request": {"request_groups": groups, "same_subtree": together}})
        query["same_subtree"] = ",".join(together)
        for group in groups:
            ask(group["id"], group["resources"], group["required"])
    specs["group_policy"] = query["group_policy"] = dice.choice(["none", "none", "isolate"])
    return make_request(1, 64, specs, ports=ports), {key: value for key, value in query.items() if value}


def candidates_for(service, query):
    """Ask Placement, working around a fault of its own.

    Under ``isolate`` it adds amounts up in an object that its candidates share. That spoils other candidates
    if the unnumbered group and a numbered one can take one class from one provider. For such queries, the
    policy is applied here, to the mappings of the candidates without it.
    """
    asked = {
        key: {word.split(":")[0] for word in query[key].split(",")} for key in query if "resources" in key
    }
    unnumbered = asked.pop("resources")
    at_risk = query["group_policy"] == "isolate" and any(unnumbered & classes for classes in asked.values())
    sent = {**query, "group_policy": "none"} if at_risk else query
    found = service.call("GET", f"/allocation_candidates?{urlencode(sent)}")["allocation_requests"]

    def is_isolated(option):
        servers = [own for suffix, (own, *_) in option["mappings"].items() if suffix]
        return len(set(servers)) == len(servers)

    return [option for option in found if not at_risk or is_isolated(option)]


@pytest.mark.parametrize("seed", range(12))
def test_the_same_hosts_fit_and_placement_accepts_the_allocation(service, seed):
    dice = random.Random(seed)
    document = fleet_document(dice)
    uuids, scheduler, placed = copy_into(service, document), Scheduler(document), 0
    hosts = {uuids[host["name"]]: host["name"] for host in document["hosts"]}
    for _ in range(25):
        request, query = request_and_query(dice)
        found = candidates_for(service, query)
        candidates = [
            {own: held["resources"] for own, held in option["allocations"].items()} for option in found
        ]
        expected = {hosts[own] for candidate in candidates for own in candidate if own in hosts}
        assert {ranked.host for ranked in scheduler.rank(request)} == expected, query
        if expected:
            (selection,) = scheduler.schedule(request)
            holds = {uuids[selection.host]: Counter(selection.allocation.resources)}
            for entry in selection.allocation.providers:
                holds.setdefault(uuids[entry.name], Counter()).update(entry.resources)
            assert holds in candidates, query
            owner = {
                "project_id": "p",
                "user_id": "u",
                "consumer_generation": None,
                "consumer_type": "INSTANCE",
            }
            allocations = {own: {"resources": amounts} for own, amounts in holds.items()}
            service.call("PUT", f"/allocations/{uuid.uuid4()}", {"allocations": allocations, **owner})
            placed += 1
    assert placed


def cloud():
    gpus = [{"name": f"gpu{n}", "resources": {"VGPU": 2}, "traits": [TRAITS[n]]} for n in range(2)]
    bridge = {"name": "br", "resources": {EGRESS: 1000}}
    hosts = [make_host(name, disk_gb=0, providers=[*gpus, bridge]) for name in "ab"]
    return make_fleet(
        hosts, shared_providers=[{"name": "ceph", "resources": {"DISK_GB": 100}, "hosts": ["a", "b"]}]
    )


def guest(instance, **keys):
    specs = {"resources1:VGPU": 1, "trait1:CUSTOM_A": "required", "trait:CUSTOM_B": "forbidden"}
    return make_request(extra_specs=specs, root_gb=30, instance=instance, **keys)


def test_the_mirror_keeps_nested_providers_below_their_host_and_counts_a_pool_once(service, url, line, plain):
    with MirroredStore(numasched.open_store(url), Placement(line), CONF) as store:
        store.import_fleet(cloud())
        scheduler = Scheduler(store, CONF)
        for host in "ab":
            scheduler.schedule(guest(f"on-{host}", force_hosts=[host]))
        scheduler.attach_port("on-a", {"id": "p", "resource_request": {"resources": {EGRESS: 400}}})
        assert service.used("a") == {"VCPU": 2, "MEMORY_MB": 2048}
        used = [service.used(f"a/{name}") for name in ("gpu0", "gpu1", "br")]
        assert used == [{"VGPU": 1}, {}, {EGRESS: 400}]
        assert service.used("ceph:shared") == {"DISK_GB": 60} and store.sync() == ()

        foreign = service.add_consumer("ceph:shared", DISK_GB=20)
        with pytest.raises(NoValidHost):
            scheduler.schedule(guest("vetoed"))
        service.call("DELETE", f"/allocations/{foreign}")

        plain.set_shared_provider({"name": "ceph", "resources": {"DISK_GB": 200}, "hosts": ["a", "b"]})
        assert kinds(store.sync()) == [("inventory", "ceph:shared", True)]
        for host in "ab":
            scheduler.release(f"on-{host}")
        assert service.used("ceph:shared") == {}
        store.remove_shared_provider("ceph")
        assert set(service.providers()) == {
            host + name for host in "ab" for name in ("", "/gpu0", "/gpu1", "/br")
        }


def test_a_query_of_the_exported_trees_finds_the_hosts_that_fit(service, line):
    scheduler, placement = Scheduler(cloud()), Placement(line)
    scheduler.schedule(guest("first", pinned=True))
    assert placement.export(provider_trees(scheduler.fleet)) == ()
    assert placement.candidate_hosts(candidate_queries(guest("next", pinned=True), scheduler.fleet)) == [
        "a",
        "b",
    ]


def parents(service):
    listed = service.call("GET", "/resource_providers")["resource_providers"]
    names = {own["uuid"]: own["name"] for own in listed}
    return {own["name"]: names.get(own["parent_provider_uuid"]) for own in listed}


def test_the_mirror_follows_a_tree_that_changes(service, url, line, plain):
    agent = {"name": "agent"}
    bridge = {"name": "br", "parent": "agent", "resources": {EGRESS: {"total": 1000, "step_size": 100}}}
    gpu = {"name": "gpu", "resources": {"VGPU": 2}}
    with MirroredStore(numasched.open_store(url), Placement(line), CONF) as store:
        store.add_host(make_host("a", providers=[agent, bridge, gpu]))
        assert parents(service) == {"a": None, "a/agent": "a", "a/br": "a/agent", "a/gpu": "a"}
        scheduler = Scheduler(store, CONF)
        scheduler.schedule(make_request(extra_specs={"resources:VGPU": 1}, instance="vm"))

        changed = [{**bridge, "parent": "gpu", "traits": ["CUSTOM_A"]}, {**gpu, "resources": {"VGPU": 4}}]
        plain.update_host(make_host("a", providers=changed))
        found = [kind for kind, _, repaired in kinds(store.sync()) if repaired]
        assert found == ["inventory", "parent", "stale-provider", "traits"]
        assert parents(service) == {"a": None, "a/br": "a/gpu", "a/gpu": "a"}

        # A provider that its host has lost stays, with no room, for as long as a guest holds of it.
        store.report("a", hardware=numasched.dump(make_host("a")))
        assert parents(service) == {"a": None, "a/gpu": "a"} and service.used("a/gpu") == {"VGPU": 1}
        assert store.sync() == ()
        scheduler.release("vm")
        assert kinds(store.sync()) == [("stale-provider", "a", True)]

        store.update_host(make_host("a", providers=[agent, bridge]))
        store.remove_host("a")
        assert parents(service) == {}


def test_a_foreign_consumer_of_a_nested_provider_vetoes_its_host_alone(service, url, line, plain):
    with MirroredStore(numasched.open_store(url), Placement(line), CONF) as store:
        store.import_fleet(cloud())
        service.add_consumer("b/gpu0", VGPU=2)
        selections = Scheduler(store, CONF).schedule(guest("pair", num_instances=2))
        assert [selection.host for selection in selections] == ["a", "a"]
        assert kinds(store.sync()) == [("foreign-consumer", "b", False)]


@pytest.mark.parametrize("pinned", [False, True], ids=["the mirror", "the export"])
def test_a_query_asks_for_each_group_from_one_provider(service, url, line, pinned):
    def host(name, *gpus):
        providers = [
            {"name": f"gpu{n}", "resources": {"VGPU": total}, "traits": [trait]}
            for n, (total, trait) in enumerate(gpus)
        ]
        return make_host(name, providers=providers)

    fleet = make_fleet(
        [
            host("fits", (1, "CUSTOM_A"), (2, "CUSTOM_B")),
            host("other-traits", (1, "CUSTOM_B"), (2, "CUSTOM_B")),
            host("scattered", (1, "CUSTOM_A"), (1, "CUSTOM_B"), (1, "CUSTOM_B")),
        ]
    )
    specs = {"resources1:VGPU": 1, "trait1:CUSTOM_A": "required", "resources2:VGPU": 2}
    request, placement = make_request(extra_specs=specs, pinned=pinned), Placement(line)
    with MirroredStore(numasched.open_store(url), placement, CONF) as store:
        if pinned:
            assert placement.export(provider_trees(fleet)) == ()
        else:
            store.import_fleet(fleet)
    assert placement.candidate_hosts(candidate_queries(request, fleet)) == ["fits"]
    assert [ranked.host for ranked in Scheduler(fleet).rank(request)] == ["fits"]


@pytest.mark.parametrize("seed", range(2))
def test_the_mirror_takes_every_claim_and_its_queries_miss_no_host(service, url, line, seed):
    dice, placement = random.Random(seed), Placement(line)
    with MirroredStore(numasched.open_store(url), placement, CONF) as store:
        store.import_fleet(fleet_document(dice))
        scheduler, placed = Scheduler(store), 0
        for _ in range(20):
            request, _ = request_and_query(dice)
            if ranked := [ranked.host for ranked in scheduler.rank(request)]:
                assert set(ranked) <= set(placement.candidate_hosts(candidate_queries(request, store)))
                assert scheduler.schedule(request)[0].host == ranked[0]
                placed += 1
        assert placed and store.sync() == ()
