"""What other packages of numasched may import from this one. None of it is public."""

from numasched.scheduler._claims import VETOED
from numasched.scheduler._cycle import place_on
from numasched.scheduler._domain_room import affinity_labels, guests_per_host, has_affinity, joint_domains
from numasched.scheduler._dry_run import DryRun, ask, dry_run
from numasched.scheduler._filtering import REFUSED, filters_reading, scopes_of
from numasched.scheduler._gang.packing import STEPS_PER_TRY
from numasched.scheduler._lifecycle.inferred import retained_devices
from numasched.scheduler._lifecycle.inferred_groups import mdev_types
from numasched.scheduler._lifecycle.moves import is_resized_to, needs_of_move, obstacle_to, request_of
from numasched.scheduler._lifecycle.release import end_claim, keep_only
from numasched.scheduler._lifecycle.repeats import claims_by_request_id, existing_claim
from numasched.scheduler._lifecycle.request_ids import digest_of
from numasched.scheduler._lifecycle.waiting import WAITING
from numasched.scheduler._plugins import PluginSet
from numasched.scheduler._prepare import Preparer
from numasched.scheduler._prepared import PreparedRequest
