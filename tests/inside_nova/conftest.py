# It patches the standard library, so it comes before anything else, and these tests run in their own process.
import nova.tests.functional  # noqa: F401

# isort: split
# It calls os.uname as it loads, which Nova's fixtures forbid during a test.
import numpy  # noqa: F401
