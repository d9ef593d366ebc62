"""Not provided. Importing this says what to do instead."""

from flambeau.handlers.unsupported import refusal

raise refusal("PiPPy")
