"""What other packages of numasched may import from this one. None of it is public."""

from numasched.formats._documents import values
from numasched.formats._documents.consistency import (
    check_across_hosts,
    check_allocation,
    check_device,
    check_host,
    repeated_instances,
)
from numasched.formats._documents.dump import register
from numasched.formats._documents.entries import read_allocation, read_device_profile, read_host
from numasched.formats._documents.errors import as_error, at, refuse, refuse_repeats, under
from numasched.formats._documents.flavor import read_flavor, read_image
from numasched.formats._documents.fleet import (
    Reader,
    read_aggregate,
    warn_of_faults,
)
from numasched.formats._documents.limits import MAX_FLEET_BYTES, MAX_REQUEST_BYTES
from numasched.formats._documents.request import read_instance, read_port, read_request_shape, tidy_request
from numasched.formats._documents.shapes import cpu_set, document, entries_of, list_of, names, record, table
from numasched.formats._documents.sources import Source, data_of, file_of
from numasched.formats._documents.text import to_json, to_yaml
from numasched.formats._documents.values import Read, amount, flag, integer, name, text
from numasched.formats._files import FilePath, decode, is_sqlite_database, read_bytes, size_in_words
from numasched.formats._words import amounts_in_words, counted, device_in_words, memory_in_words
from numasched.formats._writing import write_whole
