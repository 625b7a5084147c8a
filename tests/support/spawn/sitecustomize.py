"""Makes `spawn` billiard's default start method, as billiard itself does on macOS.

`set_start_method` cannot be used here: a spawned child calls it too, and a second call raises.
"""

from billiard import context

context._default_context._default_context = context._concrete_contexts["spawn"]
