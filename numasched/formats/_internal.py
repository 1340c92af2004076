"""What other packages of numasched may import from this one. None of it is public."""

from numasched.formats._documents import fields
from numasched.formats._documents.consistency import (
    check_across_hosts,
    check_allocation,
    check_device,
    check_host,
    repeated_instances,
)
from numasched.formats._documents.dump import register, to_json, to_yaml
from numasched.formats._documents.flavor import read_flavor, read_image
from numasched.formats._documents.fleet import (
    Reader,
    read_aggregate,
    read_allocation,
    read_device_profile,
    read_host,
    read_reports,
    read_shared_provider,
    warn_of_faults,
)
from numasched.formats._documents.gang import GangSource, load_requests
from numasched.formats._documents.providers import check_provider_names, check_shared_providers
from numasched.formats._documents.request import read_instance, read_port, read_request_shape
from numasched.formats._documents.sources import Source, file_of, load_document
from numasched.formats._words import amounts_in_words, counted, device_in_words, memory_in_words
