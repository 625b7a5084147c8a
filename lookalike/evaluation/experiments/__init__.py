"""The building blocks of `tune` and `reproduce`: samples, extraction, measurements, tables and plots."""
