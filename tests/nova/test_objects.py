"""The objects that a plugin gets, held against Nova's own lists of fields."""

import pytest

from tests.openstack.test_nova_plugins import seen_by_a_plugin, test_a_plugin_reads_ordinary_fields  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")

# These hold the fleet's own names, where Nova allows only UUIDs or the metrics that it knows.
OUR_NAMES = {"vm-1", "alpine", "watts"}


def check_fields(value, kinds):
    from nova.objects.base import NovaObject

    if isinstance(value, list):
        for member in value:
            check_fields(member, kinds)
    elif isinstance(value, NovaObject) and value.obj_name() != "ImageMetaProps":
        kinds.add(value.obj_name())
        assert [name for name in value.fields if not value.obj_attr_is_set(name)] == [], value.obj_name()
        for name, field in value.fields.items():
            held = getattr(value, name)
            if not (isinstance(held, str) and held in OUR_NAMES):
                coerced = field.coerce(value, name, held)
                assert (type(coerced), coerced) == (type(held), held), (value.obj_name(), name)
            check_fields(held, kinds)


def test_every_field_is_set_and_of_novas_type():
    state, spec, _ = seen_by_a_plugin()
    kinds = set()
    check_fields(
        [spec, state.aggregates, state.metrics, state.numa_topology, *state.instances.values()], kinds
    )
    assert kinds >= {
        "ImageMeta",
        "Flavor",
        "Aggregate",
        "Instance",
        "InstanceGroup",
        "MonitorMetric",
        "PciDevice",
    }


def test_the_service_has_every_column_of_novas():
    from nova.objects import service

    state, _, _ = seen_by_a_plugin()
    assert state.service.keys() == service.Service.fields.keys() - {"compute_node"}
    assert state.service["version"] == service.SERVICE_VERSION
    for name, value in state.service.items():
        assert service.Service.fields[name].coerce(None, name, value) == value
