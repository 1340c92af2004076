"""Parsing a guest's NUMA cells and their page size."""

from __future__ import annotations

import re

from numasched.errors import InvalidRequest, did_you_mean
from numasched.model import CpuSet, Flavor, GuestCell, PageChoice
from numasched.model._internal import MAX_AMOUNT, MAX_GUEST_CELLS
from numasched.specs._values import Keys, cpu_set, given_key, image_disagrees, image_key, number, within_guest

_NODES = "hw:numa_nodes"
_PAGE_SIZE = "hw:mem_page_size"
_PAGE_CHOICES = {choice.value: choice for choice in PageChoice}
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,12})?|\.[0-9]{1,12})(?:([KMGT])i?)?(B|b|bit)")
_KIB_PER_UNIT = {None: 2**-10, "K": 1, "M": 2**10, "G": 2**20, "T": 2**30}

# A guest cell's vCPUs as bits, and its memory.
_CellSlice = tuple[int, int]


def pmem_labels(specs: Keys) -> list[str]:
    text = specs.get("hw:pmem")
    return [label for label in map(str.strip, text.split(",")) if label] if text else []


def read_cells(flavor: Flavor, image: Keys, pinned: int) -> tuple[GuestCell, ...]:
    specs = flavor.extra_specs
    count = _cell_count(specs, image)
    page_size = _page_size(specs, image)
    if not (count or page_size or pinned or pmem_labels(specs)):
        return ()
    cpus, memory = _per_cell("hw:numa_cpus", specs, image), _per_cell("hw:numa_mem", specs, image)
    if cpus or memory:
        _check_complete(cpus, memory, count, given_key(_NODES, specs) if count else _NODES)
        slices = list(
            zip(_cell_cpus(cpus, flavor.vcpus), _cell_memory(memory, flavor.memory_mb), strict=True)
        )
    else:
        slices = _even_slices(flavor, count or 1)
    cells = []
    for index, (bits, memory_mb) in enumerate(slices):
        vcpus = CpuSet.from_bits(bits)
        pins = CpuSet.from_bits(bits & pinned) if bits & ~pinned else vcpus
        cells.append(GuestCell(id=index, vcpus=vcpus, pinned=pins, memory_mb=memory_mb, page_size=page_size))
    return tuple(cells)


def _cell_count(specs: Keys, image: Keys) -> int | None:
    from_flavor, from_image = specs.get(_NODES), image.get("hw_numa_nodes")
    if from_flavor and from_image:
        raise image_disagrees(_NODES, specs, image, "only one of flavor and image may give the cells")
    text = from_flavor or from_image
    return number(_NODES if from_flavor else "hw_numa_nodes", text, 1, MAX_GUEST_CELLS) if text else None


def _page_size(specs: Keys, image: Keys) -> int | PageChoice | None:
    from_flavor, from_image = specs.get(_PAGE_SIZE), image.get("hw_mem_page_size")
    size = _parse_page_size(_PAGE_SIZE, from_flavor) if from_flavor else None
    if not from_image:
        return size
    if size in (PageChoice.LARGE, PageChoice.ANY):
        return _parse_page_size("hw_mem_page_size", from_image)
    rule = f"an image may choose a page size only where the flavor's {_PAGE_SIZE} is large or any"
    if from_flavor:
        raise image_disagrees(_PAGE_SIZE, specs, image, rule)
    raise InvalidRequest(rule, key="hw_mem_page_size", value=from_image)


def _parse_page_size(key: str, text: str) -> int | PageChoice | None:
    if text in _PAGE_CHOICES:
        return _PAGE_CHOICES[text]
    if text.isdecimal():
        return number(key, text) or None
    match = _SIZE.fullmatch(text)
    if not match:
        raise InvalidRequest(
            "must be small, large, any, a number of KiB or a size such as 2MB or 1GB",
            key=key,
            value=text,
            hint=did_you_mean(text, [*_PAGE_CHOICES, "4KB", "2MB", "1GB"]),
        )
    kib = float(match[1]) * _KIB_PER_UNIT[match[2]] / (1 if match[3] == "B" else 8)
    if kib != int(kib) or kib > MAX_AMOUNT:
        raise InvalidRequest(f"must be a whole number of KiB, up to {MAX_AMOUNT}", key=key, value=text)
    return int(kib) or None


def _even_slices(flavor: Flavor, count: int) -> list[_CellSlice]:
    vcpus, spare_vcpus = divmod(flavor.vcpus, count)
    memory_mb, spare_mb = divmod(flavor.memory_mb, count)
    if spare_vcpus or spare_mb:
        uneven = f"vcpus = {flavor.vcpus}" if spare_vcpus else f"memory_mb = {flavor.memory_mb}"
        raise InvalidRequest(
            f"{uneven} does not divide evenly among {count} cells",
            key=given_key(_NODES, flavor.extra_specs),
            value=count,
            hint="choose a divisor, or size each cell with hw:numa_cpus.N and hw:numa_mem.N",
        )
    first = (1 << vcpus) - 1
    return [(first << index * vcpus, memory_mb) for index in range(count)]


def _per_cell(stem: str, specs: Keys, image: Keys) -> dict[str, str]:
    """The keys ``stem.0``, ``stem.1`` and so on up to the first gap, from the flavor or the image."""
    from_flavor = _numbered(stem, specs)
    from_image = _numbered(image_key(stem), image) if image else {}
    if from_flavor and from_image:
        raise image_disagrees(f"{stem}.0", specs, image, "only one of flavor and image may size the cells")
    return from_flavor or from_image


def _numbered(stem: str, keys: Keys) -> dict[str, str]:
    found: dict[str, str] = {}
    while len(found) <= MAX_GUEST_CELLS and (key := f"{stem}.{len(found)}") in keys:
        found[key] = keys[key]
    return found


def _check_complete(cpus: Keys, memory: Keys, count: int | None, count_key: str) -> None:
    wanted = count or 1
    for stem, given in (("hw:numa_cpus", cpus), ("hw:numa_mem", memory)):
        if len(given) > wanted:
            key = list(given)[wanted]
            limit = f"{count_key} = {count}" if count else f"without {count_key} the guest has one"
            raise InvalidRequest(f"there is no cell {wanted}: {limit}", key=key, value=given[key])
        if len(given) < wanted:
            key, text = next(iter((given or cpus or memory).items()))
            problem = (
                f"needs {stem}.{len(given)} too: each of the {wanted} cells of {count_key} needs both keys"
            )
            raise InvalidRequest(problem, key=key, value=text)


def _cell_cpus(cpus: Keys, vcpus: int) -> list[int]:
    by_key: dict[str, int] = {}
    taken = 0
    for key, text in cpus.items():
        bits = within_guest(key, text, cpu_set(key, text).bits, vcpus)
        if bits & taken:
            other = next(other for other in by_key if by_key[other] & bits)
            problem = f"shares vCPU {CpuSet.from_bits(bits & by_key[other])} with {other}"
            raise InvalidRequest(problem, key=key, value=text)
        by_key[key] = bits
        taken |= bits
    if left := ((1 << vcpus) - 1) & ~taken:
        problem = f"the cells leave out vCPU {CpuSet.from_bits(left)} of vcpus = {vcpus}"
        raise InvalidRequest(problem, key=key, value=text)
    return list(by_key.values())


def _cell_memory(memory: Keys, memory_mb: int) -> list[int]:
    amounts = [number(key, text, minimum=1) for key, text in memory.items()]
    if sum(amounts) != memory_mb:
        key, text = list(memory.items())[-1]
        problem = f"the cells have {sum(amounts)} MB in all, but memory_mb = {memory_mb}"
        raise InvalidRequest(problem, key=key, value=text)
    return amounts
