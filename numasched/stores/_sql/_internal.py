"""What other packages of numasched may import from this one. None of it is public."""

from numasched.stores._sql.url import label_of, read_location, without_secrets
