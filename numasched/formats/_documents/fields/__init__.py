"""Field readers, from which the reader of each document is built.

A reader is a function that takes parsed data, and returns the model's type or raises `InvalidInput`. The
key decides a value's type: ``"4"`` is a number where a number is expected, and ``101`` is a name where a
name is. A reader knows only its own value. The readers above it add their keys as the error passes through
them, so a valid document pays nothing for error paths.
"""

from numasched.formats._documents.fields.arguments import argument, name_argument, names_argument
from numasched.formats._documents.fields.caching import Share, shared, unshared
from numasched.formats._documents.fields.containers import (
    cpu_set,
    entries_of,
    free_form,
    host_names,
    label_of,
    labels,
    list_of,
    name_set,
    names,
    table,
    texts,
)
from numasched.formats._documents.fields.records import document, record
from numasched.formats._documents.fields.scalars import (
    VERSION,
    Read,
    address,
    amount,
    cell_id,
    choice,
    cpu_id,
    flag,
    integer,
    ip_address,
    moment,
    name,
    number,
    pci_id,
    positive,
    ratio,
    resource_class,
    text,
)
