"""What input is accepted: the words for true and false, and limits that are far above real use."""

# The words that OpenStack reads as true and as false.
YES = ("true", "yes", "on", "1", "t", "y")
NO = ("false", "no", "off", "0", "f", "n")

MAX_AMOUNT = 2**31 - 1
MAX_RATIO = 10_000.0
MAX_CPU_ID = 65_535
MAX_CELL_ID = 65_535
MAX_CELLS = 1_024  # on one host
MAX_GUEST_CELLS = 128
MAX_GUEST_VCPUS = 16_384
MAX_DEVICES = 16_384  # on one host
MAX_GUEST_DEVICES = 256  # ports, devices, function shares and slices of one guest
MAX_SLOTS = 256  # of one device
MAX_SLICE_PROFILES = 256  # of one device
MAX_PROVIDERS = 4_096  # on one host
MAX_INSTANCES = 10_000  # in one request
MAX_LABELS = 256
MAX_SCOPES = 8
MAX_GANG = 1_000  # instances in one call of schedule_all
MAX_NAME_LENGTH = 255  # hosts, instances, groups, aggregates, profiles
MIN_PRIORITY, MAX_PRIORITY = -(2**31), 2**31 - 1
