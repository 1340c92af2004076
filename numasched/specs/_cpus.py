"""Parsing the CPU, thread and emulator policies, and which vCPUs are pinned."""

from __future__ import annotations

from typing import NamedTuple

from numasched.errors import InvalidRequest
from numasched.model import CpuPolicy, EmulatorPolicy, ThreadPolicy
from numasched.model._internal import HYPERTHREADING, is_true
from numasched.specs._resources import ResourceKeys
from numasched.specs._values import (
    Keys,
    contradiction,
    cpu_set,
    enum_value,
    given_key,
    image_disagrees,
    within_guest,
)

POLICY = "hw:cpu_policy"
_THREADS = "hw:cpu_thread_policy"
_EMULATOR = "hw:emulator_threads_policy"
_REALTIME = "hw:cpu_realtime"
_REALTIME_MASK = "hw:cpu_realtime_mask"
_DEDICATED_MASK = "hw:cpu_dedicated_mask"

# An image may ask for no more pinning than its flavor names.
_PINNING = {CpuPolicy.SHARED: 0, CpuPolicy.MIXED: 1, CpuPolicy.DEDICATED: 2}


class CpuSpecs(NamedTuple):
    """The policies, and bitmasks of the pinned and realtime vCPUs. ``named`` means by ``hw:cpu_policy``."""

    policy: CpuPolicy
    named: bool
    threads: ThreadPolicy
    emulator: EmulatorPolicy | None
    pinned: int
    realtime: int


class _GivenKey(NamedTuple):
    """A key and its value, kept to name them in an error."""

    key: str
    value: str


def read_cpus(vcpus: int, specs: Keys, image: Keys, requested: ResourceKeys) -> CpuSpecs:
    named = named_policy(specs, image)
    emulator = enum_value(specs, _EMULATOR, EmulatorPolicy)
    isolated = emulator is EmulatorPolicy.ISOLATE
    policy, cause = _policy(named, vcpus, isolated, specs, requested)
    threads, threads_cause = _thread_policy(specs, image, requested)
    realtime = _realtime(vcpus, specs, image, emulator)
    masked = _dedicated_mask(vcpus, specs)

    if masked and policy is not CpuPolicy.MIXED:
        raise _needs_policy(_GivenKey(_DEDICATED_MASK, specs[_DEDICATED_MASK]), "mixed", cause)
    if policy is CpuPolicy.SHARED:
        pinned = 0
        if threads_cause:
            raise _needs_policy(threads_cause, "dedicated or mixed", cause)
        if isolated or realtime:
            key = _EMULATOR if isolated else _REALTIME
            raise _needs_policy(_GivenKey(key, specs[key]), "dedicated or mixed", cause)
    elif policy is CpuPolicy.DEDICATED:
        pinned = (1 << vcpus) - 1
    else:
        pinned = _mixed_pins(masked, realtime, specs)
    return CpuSpecs(policy, named is not None, threads, emulator, pinned, realtime)


def named_policy(specs: Keys, image: Keys) -> CpuPolicy | None:
    """The CPU policy that the flavor or the image sets explicitly, if any."""
    from_flavor, from_image = (
        enum_value(specs, POLICY, CpuPolicy),
        enum_value(image, "hw_cpu_policy", CpuPolicy),
    )
    if from_flavor and from_image and _PINNING[from_image] > _PINNING[from_flavor]:
        raise image_disagrees(POLICY, specs, image, "an image cannot pin more CPUs than its flavor does")
    return from_flavor or from_image


def _policy(
    named: CpuPolicy | None, vcpus: int, isolated: bool, specs: Keys, requested: ResourceKeys
) -> tuple[CpuPolicy, _GivenKey | None]:
    """The policy, and the key that set it."""
    keys = requested.amount_keys
    causes = [_GivenKey(keys[name], specs[keys[name]]) for name in ("PCPU", "VCPU") if name in keys]
    if named:
        causes.append(_GivenKey(given_key(POLICY, specs), named.value))
    if not causes:
        return CpuPolicy.SHARED, None
    if len(causes) > 1:
        raise contradiction(*causes[0], *causes[-1], "each of them decides how CPUs are given; keep one")
    if "PCPU" not in keys:
        return named or CpuPolicy.SHARED, causes[0]
    if requested.amounts["PCPU"] != vcpus + isolated:
        extra = f" and one more for {_EMULATOR} = 'isolate'" if isolated else ""
        problem = f"PCPU must come to {vcpus + isolated}: one for each of vcpus = {vcpus}{extra}"
        raise InvalidRequest(problem, key=causes[0].key, value=causes[0].value)
    return CpuPolicy.DEDICATED, causes[0]


def _thread_policy(
    specs: Keys, image: Keys, requested: ResourceKeys
) -> tuple[ThreadPolicy, _GivenKey | None]:
    from_flavor, from_image = (
        enum_value(specs, _THREADS, ThreadPolicy),
        enum_value(image, "hw_cpu_thread_policy", ThreadPolicy),
    )
    if from_flavor and from_image and from_flavor not in (ThreadPolicy.PREFER, from_image):
        raise image_disagrees(_THREADS, specs, image)
    named = from_flavor or from_image
    cause = _GivenKey(given_key(_THREADS, specs), named.value) if named else None
    if HYPERTHREADING in requested.forbidden:
        implied, trait = ThreadPolicy.ISOLATE, _GivenKey(requested.forbidden[HYPERTHREADING], "forbidden")
    elif HYPERTHREADING in requested.required:
        implied, trait = ThreadPolicy.REQUIRE, _GivenKey(requested.required[HYPERTHREADING], "required")
    else:
        return named or ThreadPolicy.PREFER, cause
    if cause:
        raise contradiction(*trait, *cause, "each of them decides how threads are used; keep one")
    return implied, trait


def _mask(key: str, text: str, vcpus: int) -> int:
    bits = cpu_set(key, text).bits
    if text.lstrip().startswith("^"):  # a mask that opens with an exclusion starts from every vCPU
        bits = cpu_set(key, f"0-{vcpus - 1},{text}").bits
    if not bits:
        raise InvalidRequest(f"selects none of vcpus = {vcpus}", key=key, value=text)
    return within_guest(key, text, bits, vcpus)


def _realtime(vcpus: int, specs: Keys, image: Keys, emulator: EmulatorPolicy | None) -> int:
    if not is_true(specs.get(_REALTIME)):
        return 0
    every = (1 << vcpus) - 1
    key, keys = (
        ("hw_cpu_realtime_mask", image) if image.get("hw_cpu_realtime_mask") else (_REALTIME_MASK, specs)
    )
    bits = _mask(key, keys[key], vcpus) if keys.get(key) else every
    if bits == every and emulator is None:
        raise InvalidRequest(
            "every vCPU is realtime, which leaves the emulator nowhere to run",
            key=_REALTIME,
            value=specs[_REALTIME],
            hint=f"leave one out with {key}, or set {_EMULATOR}",
        )
    return bits


def _dedicated_mask(vcpus: int, specs: Keys) -> int:
    text = specs.get(_DEDICATED_MASK)
    if not text:
        return 0
    bits = _mask(_DEDICATED_MASK, text, vcpus)
    if bits.bit_count() == vcpus:
        hint = f"leave one to float, or use {POLICY} = dedicated without a mask"
        raise InvalidRequest(f"pins all of vcpus = {vcpus}", key=_DEDICATED_MASK, value=text, hint=hint)
    return bits


def _mixed_pins(masked: int, realtime: int, specs: Keys) -> int:
    if masked and realtime:
        hint = "a mixed guest pins its realtime vCPUs, so it needs no other mask"
        raise contradiction(_DEDICATED_MASK, specs[_DEDICATED_MASK], _REALTIME, specs[_REALTIME], hint)
    if not masked and not realtime:
        problem = (
            f"needs {_DEDICATED_MASK}, or {_REALTIME} with {_REALTIME_MASK}, to say which vCPUs are pinned"
        )
        raise InvalidRequest(problem, key=given_key(POLICY, specs), value="mixed")
    return masked or realtime


def _needs_policy(given: _GivenKey, policies: str, cause: _GivenKey | None) -> InvalidRequest:
    needs = f"needs {POLICY} = {policies}"
    if cause:
        return contradiction(*given, *cause, f"it {needs}")
    return InvalidRequest(needs, key=given.key, value=given.value)
