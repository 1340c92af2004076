"""Size limits of documents. `numasched.model._limits` has the limits on what they describe."""

MAX_FLEET_BYTES = 1 << 30  # some 140,000 busy hosts in JSON
MAX_REQUEST_BYTES = 16 << 20  # also a file of flavors or an image
MAX_NESTING = 64
MAX_ALIASED_VALUES = 20_000_000  # the values that all the aliases of a YAML file expand to
MAX_ENTRIES = 1_000_000  # of any list or mapping that has no limit of its own
MAX_TEXT_LENGTH = 65_535
MAX_FREE_FORM_NESTING = 32
MAX_FREE_FORM_VALUES = 100_000
