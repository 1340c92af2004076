# It patches the standard library, so it comes before anything else, and these tests run in their own process.
import nova.tests.functional  # noqa: F401
