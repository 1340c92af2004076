"""What other packages of numasched may import from this one. None of it is public."""

from numasched.specs._accelerators import (
    check_slice_names,
    profile_requests,
    read_accel_keys,
    read_slice_keys,
    slice_requests,
)
from numasched.specs._admission import check_image_minimums, check_new_flavor, same_image, without_minimums
from numasched.specs._check import check_request, ineffective_keys
from numasched.specs._cpus import named_policy
from numasched.specs._features import feature_needs, flavor_first, with_feature_needs
from numasched.specs._image import FLAG_PROPERTIES, KNOWN_PROPERTIES, NUMBER_PROPERTIES, image_properties
from numasched.specs._known_keys import OWN_NAMESPACES, is_known, unknown_keys
from numasched.specs._names import class_name, custom_name, standard_classes, standard_traits, trait_name
from numasched.specs._parse import parse_guest
from numasched.specs._pci import (
    ALIAS,
    UnknownAlias,
    alias_counts,
    alias_requests,
    device_of_port,
    has_own_class,
    pci_policy,
    port_requests,
    requested_aliases,
)
from numasched.specs._pinning import translate_pinning, with_pcpu_spec
from numasched.specs._resources import read_resource_keys
from numasched.specs._topology import CpuTopology, allowed_topologies
from numasched.specs._values import choice, cpu_set, number
