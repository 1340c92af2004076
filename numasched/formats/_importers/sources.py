"""Recognise the kind of a file from its content, and pass it to the right importer."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import TypeVar
from xml.etree.ElementTree import Element

import attrs

from numasched._io import SAVE_AS_UTF8, FilePath, decode, read_bytes, size_in_words
from numasched.conf._internal import load_json
from numasched.errors import InvalidFleet, InvalidInput, as_error, warn
from numasched.formats._documents.sources import parse_text
from numasched.formats._importers import lscpu_summary, lscpu_table
from numasched.formats._importers.capabilities import read_capabilities
from numasched.formats._importers.domain_capabilities import read_domain_capabilities
from numasched.formats._importers.facts import IN_ENGLISH, Facts
from numasched.formats._importers.hwloc import read_hwloc
from numasched.formats._importers.nodedev import read_nodedevs
from numasched.formats._importers.nova_columns import read_numa_topology, read_pci_stats
from numasched.formats._importers.numactl import is_numactl, read_numactl
from numasched.formats._importers.provider_config import is_provider_config, read_additions
from numasched.formats._importers.sysfs import FILES, read_local, read_sysfs
from numasched.formats._importers.trees import Archive, Directory, is_archive
from numasched.formats._importers.xml_reader import looks_like_xml, parse_xml

T = TypeVar("T")

MAX_ARCHIVE_BYTES = 256 << 20
MAX_TEXT_BYTES = 16 << 20

_INI_GROUP = re.compile(r"^[ \t]*\[[\w. -]+\][ \t]*$", re.MULTILINE)
_XML_ROOT = re.compile(r"^[ \t]*<(capabilities|domainCapabilities|topology|device)[\s>]", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PROMPT_OR_COMMENT = re.compile(r"[#$@]|<!--")
_FENCE = re.compile(r"^(```|~~~)\w*[ \t]*$", re.MULTILINE)
_SUPPORTED_SOURCES = (
    "give the output of virsh capabilities, virsh nodedev-dumpxml, lstopo --of xml, lscpu or numactl "
    "--hardware (both with LC_ALL=C), a copy of /sys, a nova.conf or a provider.yaml"
)


class SourceKind(StrEnum):
    """The kinds of file, from the most precise to the least. Where two give a fact, the earlier wins."""

    SYSFS = "sysfs"
    CAPABILITIES = "virsh capabilities"
    NODEDEV = "virsh nodedev-dumpxml"
    HWLOC = "hwloc"
    LSCPU_TABLE = "lscpu table"
    LSCPU_SUMMARY = "lscpu summary"
    NUMACTL = "numactl"
    NUMA_TOPOLOGY = "numa_topology"
    PCI_STATS = "pci_stats"
    DOMAIN_CAPABILITIES = "virsh domcapabilities"
    CONF = "nova.conf"
    PROVIDER_CONFIG = "provider.yaml"


@attrs.frozen(eq=False)
class HostSource:
    kind: SourceKind
    facts: Facts

    @property
    def file(self) -> str:
        return self.facts.file


def read_sources(path: FilePath) -> list[HostSource]:
    """Read a file. It gives several sources if it holds the output of several commands."""
    file = os.fsdecode(path)
    try:
        return _read(file)
    except InvalidInput as error:
        raise as_error(InvalidFleet, error, file) from None


def local_source() -> HostSource:
    source = HostSource(SourceKind.SYSFS, Facts("/sys"))
    read_local(source.facts)
    return source


def _source(kind: SourceKind, read: Callable[[T, Facts], None], content: T, file: str) -> HostSource:
    facts = Facts(file)
    read(content, facts)
    return HostSource(kind, facts)


def _read(file: str) -> list[HostSource]:
    if os.path.isdir(file):
        return [_source(SourceKind.SYSFS, read_sysfs, Directory(file), file)]
    data = read_bytes(file, limit_bytes=MAX_ARCHIVE_BYTES, error=InvalidFleet)
    if is_archive(data):
        return [_source(SourceKind.SYSFS, read_sysfs, Archive(data, FILES), file)]
    if len(data) > MAX_TEXT_BYTES:
        raise InvalidFleet(f"is larger than the limit of {size_in_words(MAX_TEXT_BYTES)}")
    text = _text(data)
    if not text.strip():
        raise InvalidFleet("is empty")
    if is_provider_config(text) and not looks_like_xml(text) and not _INI_GROUP.search(text):
        additions = read_additions(parse_text(text), file)
        return [HostSource(SourceKind.PROVIDER_CONFIG, Facts(file, additions=additions))]
    if text.lstrip().startswith("{"):
        return [_read_json(text, file)]
    if looks_like_xml(text):
        sources = [_read_xml(parse_xml(text), file)]
        is_lscpu = lscpu_table.is_table(text) or lscpu_summary.is_summary(text)
        unread = {"the output of lscpu": is_lscpu, "the output of numactl": is_numactl(text)}
    elif sources := list(_read_commands(text, file)):
        unread = {"XML": _XML_ROOT.search(text) is not None}
        if lscpu_summary.is_translated_summary(text):
            sources[0].facts.translated = True
            warn(
                f"{file} also holds the output of lscpu in another language, which is not read; {IN_ENGLISH}"
            )
    elif lscpu_summary.is_translated_summary(text) and not _INI_GROUP.search(text):
        raise InvalidFleet("is the output of lscpu, but not in English", hint=IN_ENGLISH)
    else:
        return [_conf(text, file)]
    unread["a nova.conf"] = _INI_GROUP.search(text) is not None
    for part in filter(unread.get, unread):
        warn(f"{file} also holds {part}, which is not read; give that a file of its own")
    return sources


def _text(data: bytes) -> str:
    text = decode(data, error=InvalidFleet, strict=False)
    for number, line in enumerate(text.split("\n"), 1) if "\ufffd" in text else ():
        if "\ufffd" in line and not _PROMPT_OR_COMMENT.search(line):
            raise InvalidFleet(f"line {number} is not valid UTF-8", hint=SAVE_AS_UTF8)
    # Remove what copying from a terminal, a web page or a chat adds.
    return _FENCE.sub("", _COLOUR.sub("", text)).replace("\xa0", " ")


def _read_commands(text: str, file: str) -> Iterator[HostSource]:
    if (rows := lscpu_table.table_rows(text)) is not None:
        yield _source(SourceKind.LSCPU_TABLE, lscpu_table.read_table, rows, file)
    if (fields := lscpu_summary.summary_fields(text)) is not None:
        yield _source(SourceKind.LSCPU_SUMMARY, lscpu_summary.read_summary, fields, file)
    if is_numactl(text):
        yield _source(SourceKind.NUMACTL, read_numactl, text, file)


def _conf(text: str, file: str) -> HostSource:
    """Recognise a ``nova.conf``. It is read later, together with the machine's other configuration files."""
    if not _INI_GROUP.search(text):
        raise InvalidFleet("is not a host description", hint=_SUPPORTED_SOURCES)
    if not os.path.isfile(file):
        raise InvalidFleet("is a nova.conf in a pipe", hint="give it as the configuration, not as a path")
    return HostSource(SourceKind.CONF, Facts(file))


def _read_json(text: str, file: str) -> HostSource:
    try:
        document = load_json(lscpu_table.repaired_json(text))
    except ValueError as cause:
        raise InvalidFleet(str(cause)) from None
    if "cpus" in document:
        rows = lscpu_table.json_rows(document["cpus"])
        return _source(SourceKind.LSCPU_TABLE, lscpu_table.read_table, rows, file)
    if "lscpu" in document:
        fields = list(lscpu_summary.json_fields(document["lscpu"]))
        return _source(SourceKind.LSCPU_SUMMARY, lscpu_summary.read_summary, fields, file)
    if document.get("nova_object.name") == "NUMATopology":
        return _source(SourceKind.NUMA_TOPOLOGY, read_numa_topology, document, file)
    if document.get("nova_object.name") == "PciDevicePoolList":
        return _source(SourceKind.PCI_STATS, read_pci_stats, document, file)
    raise InvalidFleet("is JSON, but not a host description", hint=_SUPPORTED_SOURCES)


def _read_xml(root: Element, file: str) -> HostSource:
    readers = {
        "capabilities": (SourceKind.CAPABILITIES, read_capabilities),
        "domainCapabilities": (SourceKind.DOMAIN_CAPABILITIES, read_domain_capabilities),
        "topology": (SourceKind.HWLOC, read_hwloc),
        "devices": (SourceKind.NODEDEV, read_nodedevs),
    }
    if root.tag not in readers:
        raise InvalidFleet(
            "is not a host description", key="root element", value=root.tag, hint=_SUPPORTED_SOURCES
        )
    kind, read = readers[root.tag]
    return _source(kind, read, root, file)
