"""Jobs, their batches, and the workers that lease the batches."""
