"""Extra specs and image properties, mostly meaningful, in the combinations that interact."""

from hypothesis import strategies as st

from tests.specs.requests import request

FLAG = ["true", "false"]
MASKS = ["^0", "1-2", "0-3", "0,^0", "3-4", "^0-1,^3", "x"]
COUNTS = ["1", "2", "4"]

CPUS = {
    "hw:cpu_policy": ["dedicated", "dedicated", "mixed", "shared"],
    "hw:cpu_thread_policy": ["prefer", "require", "isolate"],
    "hw:emulator_threads_policy": ["share", "isolate"],
    "hw:cpu_dedicated_mask": MASKS,
    "hw:cpu_realtime": ["yes", "yes", "no"],
    "hw:cpu_realtime_mask": MASKS,
    "resources:PCPU": ["4", "5", "2"],
    "resources:VCPU": ["4", "2"],
    "resources1:PCPU": ["2", "4"],
    "trait:HW_CPU_HYPERTHREADING": ["required", "forbidden"],
}
CELLS = {
    "hw:numa_nodes": ["1", "2", "2", "3"],
    "hw:mem_page_size": ["small", "large", "any", "2048", "1GB", "2MiB", "2Mb", "2M"],
    "hw:locked_memory": FLAG,
    "hw:pmem": ["small", "a,b,a"],
    "hw:numa_cpus.0": ["0", "0", "0-3", "0-1"],
    "hw:numa_cpus.1": ["1-3", "1-3", "2-4"],
    "hw:numa_mem.0": ["1024", "1024", "4096"],
    "hw:numa_mem.1": ["3072", "3072", "1"],
}
FEATURES = {
    "hw:tpm_version": ["1.2", "2.0"],
    "hw:tpm_model": ["tpm-tis", "tpm-crb"],
    "hw:tpm_secret_security": ["host", "deployment"],
    "hw:mem_encryption": FLAG,
    "hw:mem_encryption_model": ["amd-sev", "amd-sev-es", "amd-sev-snp", "intel-tdx"],
    "hw:ephemeral_encryption": FLAG,
    "hw:ephemeral_encryption_format": ["luks", "plain"],
    "hw:virtio_packed_ring": FLAG,
    "hw:sound_model": ["virtio", "ich9"],
    "hw:maxphysaddr_mode": ["emulate", "passthrough"],
    "os:secure_boot": ["required", "disabled"],
}
OTHERS = {
    "hw:pmu": FLAG,
    "hw:vif_multiqueue_enabled": FLAG,
    "hw:serial_port_count": COUNTS,
    "hw:cpu_max_cores": COUNTS,
    "hw:cpu_cores": COUNTS,
    "hw:pci_numa_affinity_policy": ["required", "preferred"],
    "resources:MEMORY_MB": ["0", "100"],
    "resources1:DISK_GB": ["0", "7"],
    "resources:CUSTOM_SLOT": ["0", "3"],
    "trait:CUSTOM_GOLD": ["required"],
}
TOPICS = [CPUS, CELLS, FEATURES, OTHERS]
SIZED_CELLS = {key: values[0] for key, values in CELLS.items() if "." in key} | {"hw:numa_nodes": "2"}
CONFIDENTIAL = {"hw_firmware_type": "uefi", "hw_firmware_stateless": "true", "hw_video_model": "none"}
FLAVOR_BASES = [{}, {"hw:cpu_policy": "dedicated"}, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "^0"}]


def some_of(topic, most):
    pairs = [(key, value) for key, values in topic.items() for value in values]
    return st.lists(st.sampled_from(pairs), max_size=most).map(dict)


@st.composite
def requests(draw):
    topic = draw(st.sampled_from(TOPICS))
    specs = draw(st.sampled_from(FLAVOR_BASES)) | draw(st.sampled_from([{}, SIZED_CELLS]))
    image = {
        key if key.startswith("trait") else key.replace(":", "_"): value
        for key, value in draw(some_of(topic, 2)).items()
    }
    image |= draw(st.sampled_from([{}, CONFIDENTIAL, {"hw_firmware_type": "uefi", "hw_machine_type": "pc"}]))
    return request(specs | draw(some_of(topic, 4)), image, root_gb=10, swap=draw(st.sampled_from([0, 1025])))
