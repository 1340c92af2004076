"""What other packages of numasched may import from this one. None of it is public."""

from numasched.operations._agent.devices import without_functions
from numasched.operations._audit.audit import GRACE
