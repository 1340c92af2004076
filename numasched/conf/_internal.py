"""What other packages of numasched may import from this one. None of it is public."""

from numasched.conf._aliases import AliasEntry, load_json
from numasched.conf._config import ConfigSource, aliases_of, values_of, with_files
from numasched.conf._options import ARCHITECTURES, PRESETS
