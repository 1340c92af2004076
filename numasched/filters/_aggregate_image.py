from __future__ import annotations

from collections.abc import Hashable, Iterator

from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Reason
from numasched.plugins import RequestContext
from numasched.specs._internal import FLAG_PROPERTIES, KNOWN_PROPERTIES, NUMBER_PROPERTIES, image_properties

OTHER_IMAGES = Code(
    "reserved-for-other-images",
    "not open to images with {subject} = {needed}",
    "reserved for images with {subject} = {found}, not {needed}",
)


class AggregateImagePropertiesIsolation(KeyedFilter):
    """Refuse a host if its aggregates list values for an image property, and the image has another.

    An image that lacks the property passes, and so does one whose flag is false or whose number is zero.

    Only the properties that Nova knows count, and a flag is spelt ``True`` in the aggregate.
    """

    cacheable = _ignores_ids = True
    run_on_rebuild = True

    def applies(self, request: RequestContext) -> bool:
        return any(self._properties(request))

    def key(self, host: HostState) -> Hashable:
        return host.aggregates

    def _metadata_keys(self, request: RequestContext) -> tuple[str, ...]:
        return tuple([name for name, _ in self._properties(request)])

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        metadata = host.aggregate_metadata
        for name, value in self._properties(request):
            if name in metadata and value not in metadata[name]:
                return Reason(OTHER_IMAGES, value, sorted(metadata[name]), name)
        return True

    def _properties(self, request: RequestContext) -> Iterator[tuple[str, str]]:
        options = self.conf.filter_scheduler
        namespace = options.aggregate_image_properties_isolation_namespace
        prefix = f"{namespace}{options.aggregate_image_properties_isolation_separator}" if namespace else ""
        for name, value in image_properties(request.image).items():
            unset = "False" if name in FLAG_PROPERTIES else "0" if name in NUMBER_PROPERTIES else ""
            if value != unset and name in KNOWN_PROPERTIES and name.startswith(prefix):
                yield name, value
