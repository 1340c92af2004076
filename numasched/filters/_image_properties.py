from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping

from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Reason
from numasched.plugins import RequestContext
from numasched.specs._internal import image_properties

UNSUPPORTED = Code(
    "image-not-supported",
    "unable to run {needed} guests",
    "runs {found} guests, where the image needs {needed}",
)
WRONG_VERSION = Code(
    "wrong-hypervisor-version",
    "hypervisor version is not {needed}",
    "hypervisor version is {found}, where the image needs {needed}",
)
FEW_ADDRESS_BITS = Code(
    "too-few-address-bits",
    "fewer than {needed} physical address bits",
    "{found} physical address bits, {needed} needed",
)

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class ImagePropertiesFilter(KeyedFilter):
    """Keep hosts whose ``supported_instances`` can run the image.

    One entry must have all that the image states of ``hw_architecture``, ``img_hv_type`` and ``hw_vm_mode``.
    For an image that states any of them, ``img_hv_requested_version`` and ``hw_maxphysaddr_bits`` are
    checked too, on hosts that report a version or a number of bits.
    """

    cacheable = _ignores_ids = True
    run_on_rebuild = True

    def applies(self, request: RequestContext) -> bool:
        return bool(self._platform(image_properties(request.image)))

    def key(self, host: HostState) -> Hashable:
        return host.supported_instances, host.hypervisor_version, _address_bits(host)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        image = image_properties(request.image)
        platform = self._platform(image)
        if not platform:
            return True
        if not any(set(platform).issubset(entry) for entry in host.supported_instances):
            offered = ["/".join(entry) for entry in host.supported_instances]
            return Reason(UNSUPPORTED, "/".join(platform), offered or "no known")
        tests, version = image.get("img_hv_requested_version"), _dotted(host.hypervisor_version)
        if tests and version and not all(_holds(test, version) for test in tests.split(",")):
            return Reason(WRONG_VERSION, tests, version)
        needed, bits = int(image.get("hw_maxphysaddr_bits", 0)), _address_bits(host)
        return not bits or bits >= needed or Reason(FEW_ADDRESS_BITS, needed, bits)

    def _platform(self, image: Mapping[str, str]) -> list[str]:
        assumed = self.conf.filter_scheduler.image_properties_default_architecture
        parts = (image.get("hw_architecture", assumed), image.get("img_hv_type"), image.get("hw_vm_mode"))
        return [part for part in parts if part]


def _address_bits(host: HostState) -> int:
    try:
        return int(host.cpu_info["maxphysaddr"]["bits"])
    except (KeyError, TypeError, ValueError):
        return 0


def _dotted(version: int) -> str:
    """Turn 8002000 into 8.2.0."""
    return ".".join(str(int(part)) for part in f"{version:,}".split(",")) if version else ""


def _holds(test: str, version: str) -> bool:
    test = "".join(test.split())
    wanted = test.lstrip("<>=!")
    comparison = _COMPARISONS[test.removesuffix(wanted)]
    return bool(comparison(_release(version), _release(wanted)))


def _release(version: str) -> list[int]:
    """Return the numbers without trailing zeros, so that 8.2 equals 8.2.0."""
    numbers = [int(part) for part in version.split(".")]
    while numbers and not numbers[-1]:
        numbers.pop()
    return numbers
