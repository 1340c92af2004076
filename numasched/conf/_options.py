"""Every built-in option, and the presets."""

from __future__ import annotations

from oslo_config import cfg, types

from numasched.model._internal import CPU_MODES, MAX_AMOUNT, MAX_RATIO

ARCHITECTURES = (
    *("aarch64", "alpha", "armv6", "armv7b", "armv7l", "cris", "i686", "ia64", "lm32", "m68k"),
    *("microblaze", "microblazeel", "mips", "mips64", "mips64el", "mipsel", "openrisc", "parisc"),
    *("parisc64", "ppc", "ppc64", "ppc64le", "ppcemb", "ppcle", "s390", "s390x", "sh4", "sh4eb"),
    *("sparc", "sparc64", "unicore32", "x86_64", "xtensa", "xtensaeb"),
)

#: The reason codes of the rules for moves.
MOVE_RULES = (
    *("source-down", "marked-immovable", "vtpm-not-rebuildable", "device-not-migratable"),
    *("accelerator-not-migratable", "feature-not-migratable", "host-down", "other-nova-cell"),
    *("other-architecture", "other-hypervisor", "older-hypervisor", "other-cpu-vendor"),
    *("missing-cpu-features", "missing-device-model"),
)

#: The defaults that each preset replaces, by group and option.
PRESETS: dict[str, dict[tuple[str, str], object]] = {
    "spread": {},
    "pack": {
        ("filter_scheduler", "ram_weight_multiplier"): -1.0,
        ("filter_scheduler", "cpu_weight_multiplier"): -1.0,
        ("filter_scheduler", "disk_weight_multiplier"): -1.0,
        # Cells are still filled evenly: a guest that spans two needs room on both.
    },
}

_NO_EFFECT = "Accepted so that Nova's configuration loads; it has no effect."


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Every built-in option by group, as ``oslo-config-generator`` and ``register_opts`` take them."""
    return [
        ("DEFAULT", [*_inventory(), *_ratios(), *_zones()]),
        ("filter_scheduler", [*_plugins(), *_filter_settings(), *_multipliers()]),
        ("scheduler", _scheduler()),
        ("pci", _pci()),
        ("compute", _compute()),
        ("libvirt", _libvirt()),
        ("metrics", _metrics()),
        ("workarounds", _workarounds()),
        ("neutron", _neutron()),
        ("cinder", [_switch("cross_az_attach", "False only gives a warning.", default=True)]),
        ("database", [_connection("cell")]),
        ("api_database", [_connection("API")]),
        ("numasched", _own()),
    ]


def _count(name: str, default: int, minimum: int, text: str) -> cfg.Opt:
    return cfg.IntOpt(name, default=default, min=minimum, max=MAX_AMOUNT, help=text)


def _switch(name: str, text: str, default: bool = False) -> cfg.Opt:
    return cfg.BoolOpt(name, default=default, help=text)


def _inventory() -> list[cfg.Opt]:
    unless_stated = "A host's own value in the fleet wins."
    return [
        cfg.StrOpt("host", help="The name to give a host that is imported with this configuration."),
        _count("reserved_host_memory_mb", 512, 0, f"Memory that guests never get, in MB. {unless_stated}"),
        _count("reserved_host_cpus", 0, 0, f"How many shared CPUs guests never get. {unless_stated}"),
        _count("reserved_host_disk_mb", 0, 0, f"Disk that guests never get, in MB. {unless_stated}"),
        cfg.MultiOpt(
            "reserved_huge_pages",
            item_type=types.Dict(),
            help="Huge pages of an imported host that guests never get, such as "
            "``node:0,size:2MB,count:64``. Repeat the option for each cell and size.",
        ),
        cfg.StrOpt(
            "vcpu_pin_set",
            help="The CPUs of an imported legacy host, which serve pinned and floating guests alike.",
        ),
    ]


def _ratios() -> list[cfg.Opt]:
    opts: list[cfg.Opt] = []
    for kind, what, initial in (("cpu", "shared CPUs", 4.0), ("ram", "memory", 1.0), ("disk", "disk", 1.0)):
        name = f"{kind}_allocation_ratio"
        stated = (
            f"The overcommit ratio for the {what} of a host that has no ratio of its own. "
            f"Unset or zero means ``initial_{name}``."
        )
        fallback = f"The ratio that applies where neither the host nor ``{name}`` gives one."
        opts.append(cfg.FloatOpt(name, min=0.0, max=MAX_RATIO, help=stated))
        opts.append(cfg.FloatOpt(f"initial_{name}", default=initial, min=0.0, max=MAX_RATIO, help=fallback))
    return opts


def _zones() -> list[cfg.Opt]:
    return [
        _switch("allow_resize_to_same_host", "Let a resized guest stay on its host."),
        cfg.StrOpt(
            "default_availability_zone",
            default="nova",
            help="The zone of every host that no aggregate puts in another.",
        ),
        cfg.StrOpt("default_schedule_zone", help="The zone for requests that name none. Unset means any."),
    ]


def _plugins() -> list[cfg.Opt]:
    return [
        cfg.MultiStrOpt(
            "available_filters",
            default=["nova.scheduler.filters.all_filters"],
            help="Dotted paths of filter classes, which ``enabled_filters`` can then name by class name. "
            "Repeat the option for each.",
        ),
        cfg.ListOpt(
            "enabled_filters",
            default=[
                "ComputeFilter",
                "ComputeCapabilitiesFilter",
                "ImagePropertiesFilter",
                "ServerGroupAntiAffinityFilter",
                "ServerGroupAffinityFilter",
                "NUMATopologyFilter",
                "PciPassthroughFilter",
                "AggregateInstanceExtraSpecsFilter",
            ],
            help="The filters that a host must pass, by name or dotted path. Capacity, traits, zone and "
            "the fit are checked whatever this says.",
        ),
        cfg.ListOpt(
            "weight_classes",
            default=["nova.scheduler.weights.all_weighers"],
            help="The weighers that order the hosts, by name or dotted path.",
        ),
        _count("host_subset_size", 1, 1, "Pick at random among this many of the best hosts."),
        _switch("shuffle_best_same_weighed_hosts", "Break a tie for first place at random, not by name."),
        _switch("track_instance_changes", _NO_EFFECT, default=True),
    ]


def _filter_settings() -> list[cfg.Opt]:
    return [
        _count("max_io_ops_per_host", 8, 0, "``IoOpsFilter`` refuses a host with this many I/O operations."),
        _count("max_instances_per_host", 50, 1, "``NumInstancesFilter`` refuses a host with this many."),
        cfg.StrOpt(
            "image_properties_default_architecture",
            choices=ARCHITECTURES,
            help="What ``ImagePropertiesFilter`` assumes of an image without ``hw_architecture``.",
        ),
        cfg.ListOpt(
            "isolated_images",
            default=[],
            help="Ids of the images that ``IsolatedHostsFilter`` keeps on ``isolated_hosts``.",
        ),
        cfg.ListOpt("isolated_hosts", default=[], help="The hosts set aside for ``isolated_images``."),
        _switch(
            "restrict_isolated_hosts_to_isolated_images",
            "Keep every other image off ``isolated_hosts``.",
            default=True,
        ),
        cfg.StrOpt(
            "aggregate_image_properties_isolation_namespace",
            help="``AggregateImagePropertiesIsolation`` reads only the aggregate keys with this prefix.",
        ),
        cfg.StrOpt(
            "aggregate_image_properties_isolation_separator",
            default=".",
            help="The separator between that prefix and the rest of a key.",
        ),
        _switch("pci_in_placement", "Match the ``resource_class`` and ``traits`` of PCI aliases too."),
    ]


def _multipliers() -> list[cfg.Opt]:
    rows = (
        ("ram", 1.0, None, "Above zero favours hosts with much free memory; below zero packs."),
        ("cpu", 1.0, None, "Above zero favours hosts with many free vCPUs; below zero packs."),
        ("disk", 1.0, None, "Above zero favours hosts with much free disk; below zero packs."),
        ("hypervisor_version", 1.0, None, "Above zero favours newer hypervisors."),
        ("num_instances", 0.0, None, "Above zero favours hosts with many guests; below zero spreads."),
        ("io_ops", -1.0, None, "Below zero favours hosts with few I/O operations under way."),
        ("image_props", 0.0, None, "Above zero favours hosts whose guests have similar image properties."),
        ("pci", 1.0, 0.0, "How strongly to favour hosts with few free PCI devices."),
        ("soft_affinity", 1.0, 0.0, "How strongly a soft-affinity group draws its members together."),
        ("soft_anti_affinity", 1.0, 0.0, "How strongly a soft-anti-affinity group keeps them apart."),
        ("build_failure", 1_000_000.0, None, "How strongly to avoid hosts with recent failed builds."),
        ("cross_cell_move", 1_000_000.0, None, _NO_EFFECT),
    )
    return [
        *(
            cfg.FloatOpt(f"{name}_weight_multiplier", default=default, min=minimum, help=text)
            for name, default, minimum, text in rows
        ),
        cfg.ListOpt(
            "image_props_weight_setting",
            default=[],
            help="How much each image property counts, as ``os_distro=10,hw_machine_type=1``. "
            "Empty counts every property once.",
        ),
    ]


def _scheduler() -> list[cfg.Opt]:
    return [
        _count("max_attempts", 3, 1, "How many hosts a selection names: the chosen one and its alternates."),
        _switch(
            "limit_tenants_to_placement_aggregate",
            "Keep a project on the aggregates that name it in a ``filter_tenant_id`` key.",
        ),
        _switch(
            "placement_aggregate_required_for_tenants",
            "With that limit on, refuse a project that no aggregate names.",
        ),
        _switch(
            "query_placement_for_image_type_support",
            "Require the trait for the image's disk format, such as ``COMPUTE_IMAGE_TYPE_QCOW2``.",
        ),
        _switch(
            "enable_isolated_aggregate_filtering",
            "Keep an aggregate with ``trait:NAME=required`` keys for requests that require them all.",
        ),
        _switch(
            "image_metadata_prefilter",
            "Require the traits for the image's buses, device models and architecture.",
        ),
        _switch(
            "query_placement_for_routed_network_aggregates",
            "Only gives a warning. A port's ``segments`` always count, and Neutron is never asked for them.",
        ),
    ]


def _pci() -> list[cfg.Opt]:
    return [
        cfg.MultiStrOpt(
            "alias",
            default=[],
            deprecated_opts=[cfg.DeprecatedOpt("pci_alias", "DEFAULT")],
            help="A JSON object that names a kind of device for ``pci_passthrough:alias``. Repeat the "
            "option for each; entries with one name are alternatives.",
        ),
        cfg.MultiStrOpt(
            "device_spec",
            default=[],
            deprecated_opts=[
                cfg.DeprecatedOpt("passthrough_whitelist", "pci"),
                cfg.DeprecatedOpt("pci_passthrough_whitelist", "DEFAULT"),
            ],
            help="A JSON object, or a list of them, that selects and tags the devices of an imported "
            "host that guests may have. The option can be repeated.",
        ),
    ]


def _compute() -> list[cfg.Opt]:
    return [
        cfg.StrOpt("cpu_dedicated_set", help="The CPUs of an imported host for pins, such as ``2-15,^8``."),
        cfg.StrOpt("cpu_shared_set", help="The CPUs of an imported host for floating vCPUs."),
        _switch(
            "packing_host_numa_cells_allocation_strategy",
            "Within a host, favour the fullest cells that fit instead of the emptiest.",
        ),
    ]


def _libvirt() -> list[cfg.Opt]:
    return [
        cfg.StrOpt("cpu_mode", choices=CPU_MODES, help="How an imported host makes the CPU of its guests."),
        cfg.ListOpt(
            "cpu_models",
            default=[],
            deprecated_name="cpu_model",
            help="The CPU models that an imported host gives its guests, if ``cpu_mode`` is ``custom``.",
        ),
    ]


def _metrics() -> list[cfg.Opt]:
    return [
        cfg.FloatOpt("weight_multiplier", default=1.0, help="The multiplier of ``MetricsWeigher``."),
        cfg.ListOpt(
            "weight_setting",
            default=[],
            help="The metrics to add up, each with its factor: ``cpu.percent=-1.0,cpu.frequency=0.01``.",
        ),
        _switch("required", f"{_NO_EFFECT} ``MetricsFilter`` refuses hosts without them.", default=True),
        cfg.FloatOpt(
            "weight_of_unavailable",
            default=-10_000.0,
            help="The weight of a host that lacks one of them.",
        ),
    ]


def _workarounds() -> list[cfg.Opt]:
    return [
        _switch("disable_fallback_pcpu_query", "Stop placing ``dedicated`` guests on legacy hosts."),
        _switch("skip_hypervisor_version_check_on_lm", "Allow a live migration to an older hypervisor."),
    ]


def _neutron() -> list[cfg.Opt]:
    return [
        cfg.ListOpt(
            "physnets",
            default=[],
            help="The physical networks of an imported host. ``numa_nodes`` under "
            "``[neutron_physnet_NAME]`` lists the cells of each, and under ``[neutron_tunnel]`` those of "
            "tunneled networks.",
        )
    ]


def _connection(which: str) -> cfg.Opt:
    return cfg.StrOpt("connection", secret=True, help=f"The URL of Nova's {which} database, for importing.")


def _own() -> list[cfg.Opt]:
    return [
        cfg.ListOpt(
            "enabled_prefilters",
            default=[],
            help="Pre-filters to run in addition to the built-in ones, by entry-point name or dotted path.",
        ),
        cfg.ListOpt(
            "disabled_move_rules",
            default=[],
            help=f"The rules for moves to switch off, by their reason codes: {', '.join(MOVE_RULES)}.",
        ),
        _count(
            "search_limit",
            200_000,
            1,
            "How many steps the exact search may take, on one host or for one gang, before it gives up.",
        ),
        cfg.FloatOpt(
            "host_timeout",
            default=0.0,
            min=0,
            max=10**9,
            help="Seconds without a report after which a host counts as down. 0 means never.",
        ),
        _switch(
            "mirror_to_placement",
            "Make the commands mirror a store's counts in the service that ``[placement]`` names.",
        ),
        cfg.StrOpt(
            "placement_owner",
            default="numasched",
            regex=r"^[!-~]{1,255}$",
            help="Marks a store's providers and consumers. Each store in one Placement needs its own.",
        ),
        cfg.StrOpt(
            "preset",
            choices=[("pack", "Fill hosts one by one."), ("spread", "Nova's defaults.")],
            help="A set of defaults. An option that is set explicitly wins over it.",
        ),
    ]
