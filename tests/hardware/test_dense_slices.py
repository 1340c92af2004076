"""Many slices on a few like devices, where the search relies on symmetry, beside the exhaustive search."""

from collections import Counter
from random import Random

from numasched.hardware import claim
from numasched.testing import make_host, make_mig_gpus, make_request
from tests.hardware.test_against_brute_force import check


def geometry(random):
    slots, profiles = random.randint(4, 6), {}
    for name in "abc":
        size = random.randint(1, 3)
        starts = [start for start in range(slots - size + 1) if random.random() < 0.7]
        profiles[name] = {"size": size, "starts": starts or None, "max": random.choice([None, None, None, 2])}
    return {"slots": slots, "slices": profiles, "mixed_slices": random.random() < 0.85}


def case(random):
    models = [geometry(random), geometry(random)]
    cards = [
        make_mig_gpus(
            cell=random.randrange(2), pcie_switch=random.choice("sst"), **models[random.random() < 0.2]
        )
        for _ in range(3)
    ]
    specs = {"locality:pcie": "required"} if random.random() < 0.15 else {}
    for _ in range(random.randint(3, 6)):
        key = "accel:slices" + random.choice(["", "", "", "", ".0", ".1"])
        specs[key] = f"{specs.get(key, '')},{random.choice('abc')}"
    return make_host(cores=3, devices=cards), make_request(cells=2, extra_specs=specs)


def test_the_fit_is_exact_until_the_devices_are_full():
    random, verdicts = Random(0), Counter()
    for _ in range(150):
        host, request = case(random)
        while found := check(host, request):
            host = claim(host, found)
            verdicts["fit"] += 1
        verdicts[found.code] += 1
    assert min(verdicts[key] for key in ("fit", "slice-conflict", "slice-not-local", "slots-fragmented")) >= 5
