"""The two halves of `numasched.openstack.nova.NumaschedFilter`. Both need Nova to be installed."""
