"""Our reading of options, flavors and images beside Nova's own."""

# ruff: noqa: E402

import pytest

pytest.importorskip("nova")

import nova.conf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from nova import exception, objects

objects.register_all()

from nova.api.validation.extra_specs import validators
from nova.compute.api import API
from nova.scheduler import request_filter
from nova.scheduler.filters import extra_specs_ops
from nova.scheduler.utils import ResourceRequest
from nova.virt import hardware
from oslo_config import cfg

from numasched.conf import list_opts, load_config
from numasched.errors import InvalidRequest
from numasched.model import Image
from numasched.specs import guest_of, matches
from numasched.specs._image import _FORMER_NAMES, _SYNONYMS, CHOICES, KNOWN_PROPERTIES, image_properties
from numasched.specs._known_keys import unknown_keys
from tests.specs.requests import keys, request
from tests.specs.strategies import requests

SMT = "HW_CPU_HYPERTHREADING"
PAGE_CHOICES = {
    hardware.MEMPAGES_SMALL: "small",
    hardware.MEMPAGES_LARGE: "large",
    hardware.MEMPAGES_ANY: "any",
}
FEATURE_FILTERS = [
    request_filter.packed_virtqueue_filter,
    request_filter.ephemeral_encryption_filter,
    request_filter.virtio_sound_filter,
    request_filter.tpm_secret_security_filter,
]


def novas_reading(asked):
    sizes = {
        name: getattr(asked.flavor, name)
        for name in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap")
    }
    flavor = objects.Flavor(name="flavor", extra_specs=dict(asked.flavor.extra_specs), **sizes)
    image = {"name": "image", "properties": dict(asked.image.properties)}
    try:
        API._validate_flavor_image_numa_pci(image, flavor)
        spec = objects.RequestSpec(flavor=flavor, image=objects.ImageMeta.from_dict(image), is_bfv=False)
        for feature_filter in FEATURE_FILTERS:
            feature_filter(None, spec)
        query = ResourceRequest.from_request_spec(spec)
    except (exception.NovaException, ValueError):
        return None
    topology = hardware.numa_get_constraints(flavor, spec.image)
    cells = topology.cells if topology else []
    return (
        query.merged_resources(),
        (query.all_required_traits | spec.root_required) - {SMT},
        [
            (cell.total_cpus, cell.pcpuset, cell.memory, PAGE_CHOICES.get(cell.pagesize, cell.pagesize))
            for cell in cells
        ],
        {(cell.cpu_policy or "shared", cell.cpu_thread_policy or "prefer") for cell in cells},
        hardware.get_realtime_cpu_constraint(flavor, spec.image) or set(),
    )


def our_reading(asked):
    try:
        guest = guest_of(asked)
    except InvalidRequest:
        return None
    return (
        guest.resources,
        guest.required_traits - {SMT},
        [(set(cell.vcpus), set(cell.pinned), cell.memory_mb, cell.page_size) for cell in guest.cells],
        {(guest.cpu_policy, guest.thread_policy) for _ in guest.cells},
        set(guest.realtime_vcpus),
    )


@settings(max_examples=max(1500, settings().max_examples))
@given(requests())
def test_a_request_means_what_it_means_to_nova(asked):
    # Nova leaves it to Placement to refuse a trait that is both required and forbidden.
    trait = f"trait:{SMT}"
    assume(
        (asked.flavor.extra_specs.get(trait), asked.image.properties.get(trait)) != ("forbidden", "required")
    )
    assert our_reading(asked) == novas_reading(asked)


def test_every_extra_spec_that_nova_validates_is_known():
    validators.load_validators()
    names = [
        name.replace("{num}", "0")
        for name in validators.VALIDATORS
        if not name.startswith(("trait", "resources"))
    ]
    assert "hw:cpu_policy" in names
    assert unknown_keys(request(dict.fromkeys(names, "1")).flavor) == []


def test_the_image_vocabulary_is_novas():
    fields = objects.ImageMetaProps.fields
    lists = {"hw_numa_cpus", "hw_numa_mem", "img_block_device_mapping", "img_mappings", "traits_required"}
    assert set(fields) - lists == KNOWN_PROPERTIES
    assert {name: set(values) for name, values in CHOICES.items()} == {
        name: set(fields[name]._type._valid_values) for name in CHOICES
    }
    former = objects.ImageMetaProps._legacy_property_map
    assert {old: new for old, new in former.items() if new not in lists} == _FORMER_NAMES


@pytest.mark.parametrize(
    ("name", "value"),
    [(name, value.upper()) for name in _SYNONYMS for value in (*_SYNONYMS[name], CHOICES[name][0])],
)
def test_a_synonym_is_spelt_as_nova_spells_it(name, value):
    theirs = objects.ImageMetaProps.from_dict({name: value})
    assert image_properties(Image(properties=keys({name: value}))) == {name: getattr(theirs, name)}


WORDS = st.sampled_from(["1", "2", "2.0", "10", "a", "ab", "<or>"])


@given(WORDS, st.sampled_from([*extra_specs_ops.op_methods, "<or>", "a"]), st.lists(WORDS, max_size=3))
def test_the_operators_are_novas(value, operator, operands):
    requirement = " ".join([operator, *operands])
    try:
        theirs = extra_specs_ops.match(value, requirement)
    except (ValueError, IndexError):
        theirs = False
    assert matches(value, requirement) == theirs


def test_the_options_have_novas_types_and_defaults():
    differing = set()
    for group, opts in list_opts():
        for ours in opts if group != "numasched" else ():
            theirs = nova.conf.CONF._get_opt_info(ours.dest, None if group == "DEFAULT" else group)["opt"]
            facts = [(type(opt), opt.default, opt.secret, set(opt.deprecated_opts)) for opt in (ours, theirs)]
            if facts[0] != facts[1]:
                differing.add(ours.dest)
    assert differing == {"enabled_filters", "host"}
    assert set(nova.conf.CONF.filter_scheduler) == set(vars(load_config().filter_scheduler))


def test_novas_own_config_opts_is_read(tmp_path):
    novas_options = cfg.ConfigOpts()
    # By name, since Nova's group objects carry the overrides that other tests made on its global options.
    for module in (nova.conf.compute, nova.conf.scheduler):
        for group, opts in module.list_opts().items():
            novas_options.register_opts(opts, None if group == "DEFAULT" else getattr(group, "name", group))
    path = tmp_path / "nova.conf"
    path.write_text("[DEFAULT]\nreserved_huge_pages = node:0,size:1GB,count:2\n[numasched]\npreset = pack")
    novas_options(["--config-file", str(path)])
    novas_options.set_override("cpu_weight_multiplier", 3, group="filter_scheduler")
    conf = load_config(novas_options)
    assert conf.DEFAULT.reserved_huge_pages == ({"node": "0", "size": "1GB", "count": "2"},)
    assert (conf.filter_scheduler.cpu_weight_multiplier, conf.filter_scheduler.ram_weight_multiplier) == (
        3,
        -1,
    )
    assert load_config(nova.conf.CONF).DEFAULT.host == nova.conf.CONF.host
