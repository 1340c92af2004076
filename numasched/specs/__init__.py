"""What a request's flavor, image and ports mean. The rest of the pipeline reads only the result."""

from numasched.specs._check import check_request as check_request
from numasched.specs._features import with_feature_needs as with_feature_needs
from numasched.specs._image import image_properties as image_properties
from numasched.specs._match import matches
from numasched.specs._parse import guest_of
from numasched.specs._parse import parse_guest as parse_guest
from numasched.specs._pinning import name_pcpu as name_pcpu
from numasched.specs._pinning import translate_pinning as translate_pinning
from numasched.specs._vocabulary import unknown_keys as unknown_keys

__all__ = ["guest_of", "matches"]
