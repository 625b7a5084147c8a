"""The stage functions. Each runs a batch of one kind, and `registry` maps the kinds to them."""
