"""The traits and resources that a compute node's options give it: vTPM, encryption, PMEM and image types."""

from __future__ import annotations

from collections import Counter

from oslo_config import cfg, types

from numasched.conf import Config
from numasched.errors import InvalidConfig, warn
from numasched.formats._importers.compute_conf import files_of_conf, options_of
from numasched.formats._importers.facts import Facts
from numasched.formats._importers.processor import cpu_traits, standard_traits
from numasched.model import NestedProvider, ResourceInventory
from numasched.model._internal import MAX_AMOUNT
from numasched.specs._internal import custom_name

_SECRET_POLICIES = ["user", "host", "deployment"]
# The kernel's name for each kind of memory encryption, and Nova's.
_ENCRYPTION_MODELS = {"sev": "amd_sev", "sev_es": "amd_sev_es", "sev_snp": "amd_sev_snp", "tdx": "intel_tdx"}
_IMAGE_OPTIONS = {
    "libvirt": cfg.StrOpt("images_type", default="default"),
    "compute": cfg.ListOpt("image_type_exclude_list", default=[]),
    "DEFAULT": cfg.BoolOpt("force_raw_images", default=True),
}


def tpm_traits(host: str, facts: Facts, conf: Config) -> frozenset[str]:
    """Return the traits of an emulated TPM. Unless libvirt lists fewer, it has every model and version."""
    policy = types.String(choices=_SECRET_POLICIES)
    libvirt = options_of(
        conf,
        "libvirt",
        cfg.BoolOpt("swtpm_enabled", default=False),
        cfg.ListOpt("supported_tpm_secret_security", item_type=policy, default=_SECRET_POLICIES),
    )
    if not libvirt.swtpm_enabled:
        return frozenset()
    models = ("tpm-tis", "tpm-crb") if facts.tpm_models is None else facts.tpm_models
    if not models:
        warn(f"[libvirt] swtpm_enabled is ignored: libvirt on {host} cannot emulate a TPM")
        return frozenset()
    suffixes = [
        *(model.removeprefix("tpm-") for model in models),
        *(facts.tpm_versions or ("1.2", "2.0")),
        *(f"SECRET_SECURITY_{name}" for name in libvirt.supported_tpm_secret_security),
    ]
    return standard_traits(*(f"COMPUTE_SECURITY_TPM_{suffix}" for suffix in suffixes))


def encryption_providers(host: str, facts: Facts, conf: Config) -> list[NestedProvider]:
    """Return a provider for each kind of memory encryption, with as many contexts as it has guests."""
    option = cfg.IntOpt("num_memory_encrypted_guests", min=0, max=MAX_AMOUNT)
    stated = options_of(conf, "libvirt", option).num_memory_encrypted_guests
    guests = dict(facts.encrypted_guests)
    if stated is not None:
        most = guests.get("sev", None if facts.cpu_info.get("vendor", "AMD") in ("AMD", "Hygon") else 0)
        guests["sev"] = stated if most is None else min(stated, most)
        if guests["sev"] != stated:
            warn(f"[libvirt] {option.name} = {stated}, but {host} can run {most or 'no'} guests with SEV")
    return [
        NestedProvider(
            name=f"{host}_{model}",
            # Old versions of libvirt state no limit, and Nova then sets none.
            resources={"MEM_ENCRYPTION_CONTEXT": ResourceInventory(guests[kind] or MAX_AMOUNT, max_unit=1)},
            traits=frozenset([f"HW_CPU_X86_{model.upper()}"]),
        )
        for kind, model in _ENCRYPTION_MODELS.items()
        if guests.get(kind, 0) != 0
    ]


def pmem_resources(conf: Config) -> dict[str, int]:
    """Count the namespaces of persistent memory by the resource class of their label."""
    counts: Counter[str] = Counter()
    seen = set()
    for entry in options_of(conf, "libvirt", cfg.ListOpt("pmem_namespaces", default=[])).pmem_namespaces:
        label, _, names = map(str.strip, entry.partition(":"))
        for name in map(str.strip, names.split("|")) if entry else ():
            if not label or not name or name in seen:
                raise InvalidConfig(
                    f"{name} is listed twice" if name in seen else "must look like LABEL:ns0|ns1",
                    key="[libvirt] pmem_namespaces",
                    value=entry,
                    file=files_of_conf(conf),
                )
            seen.add(name)
            counts[custom_name(f"PMEM_NAMESPACE_{label}")] += 1
    return dict(counts)


def states_image_types(conf: Config) -> bool:
    return conf.scheduler.query_placement_for_image_type_support or any(
        conf.with_options(group, [option]).is_set(group, option.dest)
        for group, option in _IMAGE_OPTIONS.items()
    )


def image_type_traits(conf: Config) -> frozenset[str]:
    backend, excluded, converts = (
        getattr(options_of(conf, group, option), option.dest) for group, option in _IMAGE_OPTIONS.items()
    )
    formats = {"aki", "ami", "ari", "iso", "raw"}
    if converts or backend not in ("rbd", "lvm"):  # these two hold only raw images
        formats.add("qcow2")
    return standard_traits(*(f"COMPUTE_IMAGE_TYPE_{name}" for name in formats.difference(excluded)))


def guest_cpu_traits(host: str, facts: Facts, conf: Config) -> frozenset[str]:
    """Return the traits of the CPU that guests get: the host's, changed by ``cpu_model_extra_flags``."""
    option = cfg.ListOpt("cpu_model_extra_flags", default=[])
    flags = options_of(conf, "libvirt", option).cpu_model_extra_flags

    def traits_of(features: list[str]) -> frozenset[str]:
        return cpu_traits({**facts.cpu_info, "features": features})

    own, bare = list(facts.cpu_info.get("features", ())), traits_of([])
    hidden = traits_of([flag for flag in flags if flag.startswith("-")]) - bare
    traits = traits_of(own + [flag for flag in flags if not flag.startswith("-")]) - hidden
    if conf.libvirt.cpu_mode == "custom" and conf.libvirt.cpu_models and traits - bare:
        warn(
            f"[libvirt] cpu_models: the HW_CPU traits of {host} are those of its own CPU; "
            "remove any that these models lack"
        )
    return traits


def warn_of_ignored_options(conf: Config, disk_gb: int | None) -> None:
    """Warn of options that change what Nova counts, and that a description of the host cannot follow."""
    libvirt = options_of(
        conf, "libvirt", cfg.IntOpt("file_backed_memory", default=0), _IMAGE_OPTIONS["libvirt"]
    )
    if libvirt.file_backed_memory:
        warn("[libvirt] file_backed_memory is ignored: guests get the memory of the host's cells")
    if not disk_gb:
        return
    cache = cfg.BoolOpt("reserve_disk_resource_for_image_cache", default=False)
    if options_of(conf, "workarounds", cache).reserve_disk_resource_for_image_cache:
        warn(f"[workarounds] {cache.name} is ignored; add the cache's size to reserved_host_disk_mb")
    if libvirt.images_type == "rbd":
        warn(
            "[libvirt] images_type = rbd, but --disk-gb counts for each host; use shared_providers for a pool"
        )
