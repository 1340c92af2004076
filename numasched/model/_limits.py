"""The largest input that is accepted. Each limit is far above real use."""

from numasched.conf._internal import MAX_AMOUNT as MAX_AMOUNT
from numasched.conf._internal import MAX_CPU_ID as MAX_CPU_ID
from numasched.conf._internal import MAX_RATIO as MAX_RATIO

MAX_CELL_ID = 65_535
MAX_CELLS = 1_024  # on one host
MAX_GUEST_CELLS = 128
MAX_GUEST_VCPUS = 16_384
MAX_DEVICES = 16_384  # on one host
MAX_GUEST_DEVICES = 256  # ports, devices and function shares of one guest
MAX_INSTANCES = 10_000  # in one request
MAX_NAME_LENGTH = 255  # hosts, instances, groups, aggregates, profiles
