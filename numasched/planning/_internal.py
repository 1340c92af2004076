"""What other packages of numasched may import from this one. None of it is public."""

from numasched.planning._apply import Migrate
from numasched.planning._lint.lint import findings_of
from numasched.planning._lint.reading import flavors_to_lint
from numasched.planning._outages import Maintain
from numasched.planning._plan import RELOCATIONS
from numasched.planning._simulate.plot import plot_format
