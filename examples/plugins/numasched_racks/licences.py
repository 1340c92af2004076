from numasched.plugins import RequestContext
from numasched.prefilters import Prefilter


class WindowsLicence(Prefilter):
    """Keep Windows images on hosts with the trait ``CUSTOM_WINDOWS_LICENSED``."""

    cacheable = True

    def rewrite(self, request: RequestContext) -> RequestContext:
        if request.image.properties.get("os_type", "").lower() == "windows":
            return request.with_traits(["CUSTOM_WINDOWS_LICENSED"])
        return request
