import pytest
from numasched_racks.licences import WindowsLicence

from numasched.testing import check_prefilter, make_request


@pytest.mark.parametrize(("os_type", "traits"), [("Windows", {"CUSTOM_WINDOWS_LICENSED"}), ("linux", set())])
def test_only_windows_needs_a_licensed_host(os_type, traits):
    request = make_request(image_properties={"os_type": os_type})
    assert WindowsLicence().rewrite(request).guest.required_traits == traits


def test_it_keeps_the_plugin_contract():
    check_prefilter(WindowsLicence())
