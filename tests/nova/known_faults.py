"""The cases in which Nova 34 refuses a host that fits, or accepts one that does not.

Each function says whether a host and a guest have what one fault needs in order to show.
"""

from itertools import combinations

from numasched.model import CpuPolicy, DeviceType, NumaPolicy, PageChoice, ThreadPolicy
from numasched.model._guest import DeviceKind


def _candidates(host, want):
    return {device for device in host.devices if want.accepts(DeviceKind.of(device))}


def unlike_guest_cells(host, guest, request):
    """Its cache of attempts confuses one guest cell with another."""
    shapes = {
        (len(cell.vcpus), len(cell.pinned), cell.memory_mb, guest.isolates_emulator and cell.id == 0)
        for cell in guest.cells
    }
    return len(shapes) > 1


def page_size_kept_from_another_cell(host, guest, request):
    choices = {cell.page_size for cell in guest.cells}
    huge = len(host.cells) > 1 and any(cell.hugepages for cell in host.cells)
    unlike_small = len({cell.small_page_kb for cell in host.cells}) > 1
    return bool(choices & {PageChoice.LARGE, PageChoice.ANY} and huge) or bool(
        choices & {PageChoice.SMALL, PageChoice.ANY} and unlike_small
    )


def devices_taken_in_order(host, guest, request):
    return any(
        _candidates(host, first) & _candidates(host, second)
        and (first.selectors, first.policy) != (second.selectors, second.policy)
        for first, second in combinations(guest.devices, 2)
    )


def unwanted_device_counts_as_local(host, guest, request):
    """It drops PFs, vDPA and remote-managed devices that were not asked for only after judging locality."""

    def is_lookalike(want, kind):
        as_plain = kind._replace(type=DeviceType.VF, remote_managed=False)
        return not want.accepts(kind) and want.accepts(as_plain)

    kinds = [DeviceKind.of(device) for device in host.devices if device.type is not DeviceType.PCI]
    loose = [want for want in guest.devices if want.policy is not NumaPolicy.REQUIRED]
    return bool(guest.cells) and any(is_lookalike(want, kind) for want in loose for kind in kinds)


def cell_without_a_socket(host, guest, request):
    by_socket = any(want.policy is NumaPolicy.SOCKET for want in guest.devices)
    return by_socket and any(cell.socket is None for cell in host.cells)


def require_on_wide_cores(host, guest, request):
    wide = any(len(core) > 2 for cell in host.cells for core in cell.cores)
    return wide and guest.thread_policy is ThreadPolicy.REQUIRE


def overridden_require_of_the_image(host, guest, request):
    flavor, image = request.flavor.extra_specs, request.image.properties
    return (flavor.get("hw:cpu_thread_policy"), image.get("hw_cpu_thread_policy")) == ("prefer", "require")


def mixed_cell_without_pins(host, guest, request):
    demanding = guest.thread_policy is not ThreadPolicy.PREFER or guest.isolates_emulator
    return guest.cpu_policy is CpuPolicy.MIXED and demanding and not all(cell.pinned for cell in guest.cells)


def pf_counted_apart_from_its_vfs(host, guest, request):
    wanted = {device for want in guest.devices for device in _candidates(host, want)}
    return not {device.parent for device in wanted}.isdisjoint(device.address for device in wanted)


def emulator_on_a_used_core(host, guest, request):
    return host.legacy and guest.isolates_emulator and guest.thread_policy is ThreadPolicy.ISOLATE


def vcpu_query_admits_a_new_host(host, guest, request):
    """That query leaves out the trait for the thread policy."""
    falls_back = guest.legacy_resources is not None and not host.legacy and host.cpu_shared_set
    return bool(falls_back) and guest.thread_policy is not ThreadPolicy.PREFER


REFUSES_WRONGLY = [
    page_size_kept_from_another_cell,
    devices_taken_in_order,
    unwanted_device_counts_as_local,
    cell_without_a_socket,
    require_on_wide_cores,
    overridden_require_of_the_image,
    mixed_cell_without_pins,
    unlike_guest_cells,
]
ACCEPTS_WRONGLY = [
    unlike_guest_cells,
    pf_counted_apart_from_its_vfs,
    emulator_on_a_used_core,
    vcpu_query_admits_a_new_host,
]
